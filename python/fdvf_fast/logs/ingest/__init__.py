"""This package puts a log's rows into whole episodes, each in step order."""
