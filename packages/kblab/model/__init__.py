"""A scripted stand-in for the model APIs of Anthropic, OpenAI and Gemini. It is no model, and calls none."""
