"""The page at `/`: plain JavaScript modules that build themselves from the models' cards."""
