# Wine, Adult and fourteen public tables. docs/multiple-datasets.md says where to get those, which are not bundled.
# Each line is what would follow `pairfold compare`. Dropped columns are row numbers, or leak the target.
folder: ???  # suite.folder=DIR
datasets:
  wine: dataset=wine
  adult: dataset=adult
  ames: tables/AmesHousing.csv --target SalePrice dataset.drop=[Order,PID]
  bank_marketing: tables/bank-additional.csv --target y dataset.drop=[duration]
  titanic: tables/titanic.csv --target Survived dataset.drop=[PassengerId]
  penguins: tables/penguins.csv --target species
  parkinsons: tables/parkinsons_updrs.data --target total_UPDRS dataset.drop=[motor_UPDRS] dataset.group=subject#
  bike: tables/bike_hour.csv --target cnt dataset.drop=[instant,casual,registered] dataset.time=dteday
  vehicle: arff/vehicle.arff --target Class
  segment: arff/segment.arff --target class
  credit_g: arff/credit.g.arff --target class
  spambase: arff/spambase.arff --target class
  page_blocks: arff/page.blocks.arff --target class
  abalone: arff/abalone.arff --target Class_Rings
  cpu_small: arff/cpu.small.arff --target usr
  bank8fm: arff/bank8FM.arff --target rej
