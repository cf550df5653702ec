"""The sections of the HTML report. Each module in `page.PARTS` has a function `sections(styles)` that yields them."""
