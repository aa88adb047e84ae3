"""Tables, ArviZ trees, plots and the HTML report, from plain labelled data."""
