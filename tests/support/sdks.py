"""The providers' own clients, set up as on a VM. Each is imported late, since that takes seconds."""

from kbwire.programs import PLACEHOLDER_KEY, base_url

HELLO = [{"role": "user", "content": "What is the capital of France?"}]


def anthropic_client(gateway, service):
    from anthropic import Anthropic, DefaultHttpxClient

    url, direct = base_url(gateway.url, service, "anthropic"), DefaultHttpxClient(trust_env=False)
    return Anthropic(base_url=url, api_key=PLACEHOLDER_KEY, http_client=direct)


def openai_client(gateway, service):
    from openai import DefaultHttpxClient, OpenAI

    url, direct = base_url(gateway.url, service, "openai"), DefaultHttpxClient(trust_env=False)
    return OpenAI(base_url=url, api_key=PLACEHOLDER_KEY, http_client=direct)


def gemini_client(gateway, service):
    from google.genai import Client

    options = {"base_url": base_url(gateway.url, service, "gemini"), "client_args": {"trust_env": False}}
    return Client(api_key=PLACEHOLDER_KEY, http_options=options)
