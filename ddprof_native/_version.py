"""The release number, for the build and for the tags of every upload."""

VERSION = "0.1.0"
