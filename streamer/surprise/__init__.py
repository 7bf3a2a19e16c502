"""How unexpected each event was, judged from before it was learned."""
