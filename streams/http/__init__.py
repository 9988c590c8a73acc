"""The HTTP interface: routes, access control and the live page."""
