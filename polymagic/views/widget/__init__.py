"""The explorer as a notebook widget: its session, its first display and its lifetime."""
