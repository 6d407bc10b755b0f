"""What a request's steps do, whoever schedules them."""
