"""The detectors, one folder for each family. A folder imports `common` and never another folder."""
