"""Reading people's labels, and teaching a judge from them."""
