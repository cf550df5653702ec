"""Terminal and HTML reports, built from run directories alone."""
