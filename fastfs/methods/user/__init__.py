"""A user's own head, representation or model, made a Method like ours."""
