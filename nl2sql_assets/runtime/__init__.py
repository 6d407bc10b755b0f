"""A request's life, whoever schedules its steps: admit, extract, combine, publish."""
