"""Settings, errors, enumerations, recipes and presets. It imports no numerical, database or queue library."""
