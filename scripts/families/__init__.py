"""Takes a tiny fine-tune of each popular model family from training to a verified endpoint on real vLLM."""
