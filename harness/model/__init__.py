"""The data that is cached: its keys, subjects, versions, values and SQL."""
