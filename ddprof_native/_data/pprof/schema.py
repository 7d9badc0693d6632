"""The field numbers of pprof's `perftools.profiles` that the reader and the writer share."""

# Profile
SAMPLE_TYPE = 1
MAPPING = 3
LOCATION = 4
FUNCTION = 5
STRING = 6
TIME_NANOS = 9
DURATION_NANOS = 10
PERIOD_TYPE = 11
PERIOD = 12
COMMENT = 13
DEFAULT_SAMPLE_TYPE = 14

# Sample
SAMPLE_LOCATIONS = 1
SAMPLE_LABEL = 3

# Mapping
MAPPING_HAS_FUNCTIONS = 7  # followed by the same for file names and line numbers

# Location
LOCATION_LINE = 4
