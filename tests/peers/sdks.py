"""Calls each model API once whole and once streamed, with its maker's SDK and no settings but the environment."""

import os

import anthropic
import openai
from google import genai

gpt = openai.OpenAI()
model = os.environ["OPENAI_MODEL"]
print(gpt.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hi"}]).choices[0].message.content)
# This would fail on a chunk that has only the usage.
for chunk in gpt.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hi"}], stream=True):
    print(chunk.choices[0].delta.content)
print(gpt.responses.create(model=model, input="Hi").output_text)
print([event.type for event in gpt.responses.create(model=model, input="Hi", stream=True)][-1])

claude = anthropic.Anthropic()
model = os.environ["ANTHROPIC_MODEL"]
print(claude.messages.create(model=model, max_tokens=99, messages=[{"role": "user", "content": "Hi"}]).stop_reason)
with claude.messages.stream(model=model, max_tokens=99, messages=[{"role": "user", "content": "Hi"}]) as stream:
    print(stream.get_final_text())

gemini = genai.Client()
model = os.environ["GEMINI_MODEL"]
print(gemini.models.generate_content(model=model, contents="Hi").text)
print([part.text for part in gemini.models.generate_content_stream(model=model, contents="Hi")][-1])

try:
    gpt.responses.create(model="other", input="Hi")
except openai.PermissionDeniedError as error:
    print(error.type)
