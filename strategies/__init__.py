"""The strategies that stalebench ships: one file each. Shared parts start with _ or live in feeds/."""
