"""The type rule, shared by sources, combines and sinks."""
