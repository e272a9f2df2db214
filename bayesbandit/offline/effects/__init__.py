"""Normal effects for each unit, and for each unit and arm, on the main linear predictor."""
