"""Profile files: their schema, the upgrade of old formats, and the bundled profiles."""
