// No rules at all: only what --policy and --allow-host add is allowed.
