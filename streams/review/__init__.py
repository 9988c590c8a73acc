"""Reviews: the rare moments at which the kernel stops, for a change to be weighed and put into words."""
