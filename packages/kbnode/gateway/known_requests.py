"""The fields, tool kinds and content kinds of each model API that make a provider fetch or open nothing.

An object is described under the name of the field that holds it, at whatever depth. A field with no
description holds only text, numbers and booleans, or lists of them.
"""

import re
from typing import NamedTuple


class Shape(NamedTuple):
    fields: frozenset[str]
    own_data: frozenset[str]  # schemas, and the arguments of the agent's tools: no provider acts on them
    kinds: re.Pattern[str] | None  # the values that its `type` may have


def _shape(fields: str = "", *, own: str = "", kinds: str = "") -> Shape:
    pattern = re.compile("|".join(kinds.split())) if kinds else None
    return Shape(frozenset(fields.split()), frozenset(own.split()), pattern)


def folded(name: str) -> str:
    """Gemini takes `inlineData` and `inline_data` alike."""
    return name.lower().replace("_", "")


REQUEST = ""

_CACHE_CONTROL = _shape("ttl scope", kinds="ephemeral")
_ANTHROPIC_BLOCK = _shape(
    """text cache_control citations source context title content signature thinking data id name caller
    toolset_name tool_use_id is_error status tool_name tool_references error_code error_message stop_reason
    encrypted_content tool tool_changes transformations from from_ to""",
    own="input tabs state_changes trigger parsed_output",
    kinds="""text image document search_result thinking redacted_thinking tool_use tool_result tool_reference
    browser_state server_tool_use tool_search_tool_(?:result|result_error|search_result) compaction fallback
    advisor_(?:tool_result|tool_result_error|result|redacted_result) tool_addition tool_removal""",
)
_ANTHROPIC_TOOL = _shape(
    """name description allowed_callers cache_control caching defer_loading eager_input_streaming strict model
    display_height_px display_width_px display_number enable_zoom max_characters max_wait_seconds max_tokens
    max_uses""",
    own="input_schema input_examples configs",
    kinds=r"""custom (?:bash|text_editor|computer|memory|wait|advisor|(?:computer|browser)_toolset)_\d+
    tool_search_tool_(?:bm25|regex)(?:_\d+)?""",
)
_AMOUNT = _shape("value", kinds="input_tokens tool_uses thinking_turns all")
_ANTHROPIC = {
    REQUEST: _shape(
        """model messages system max_tokens stream temperature top_k top_p stop_sequences tools tool_choice
        thinking output_config output_format cache_control compaction context_management fallbacks
        fallback_credit_token inference_geo resumption server_timeout_minutes service_tier speed""",
        own="metadata",
    ),
    "messages": _shape("role content clear_at output_config"),
    **dict.fromkeys(("content", "system", "tool_references", "tool_changes"), _ANTHROPIC_BLOCK),
    **dict.fromkeys(("tools", "definition"), _ANTHROPIC_TOOL),
    **dict.fromkeys(("cache_control", "caching"), _CACHE_CONTROL),
    **dict.fromkeys(("trigger", "keep", "clear_at_least"), _AMOUNT),
    **dict.fromkeys(("format", "output_format"), _shape(own="schema", kinds="json_schema")),
    **dict.fromkeys(("from", "from_", "to"), _shape("model")),
    "source": _shape("data media_type content", kinds="base64 text content"),
    "citations": _shape(
        """enabled cited_text document_index document_title start_char_index end_char_index start_page_number
        end_page_number start_block_index end_block_index search_result_index source title""",
        kinds="(?:char|page|content_block|search_result)_location",
    ),
    "caller": _shape(kinds="direct"),
    "transformations": _shape("oversized_image"),
    "tool": _shape("name definition", kinds="tool_reference tool_definition"),
    "tool_choice": _shape("name disable_parallel_tool_use", kinds="auto any tool none"),
    "thinking": _shape(
        "budget_tokens display block_binding", kinds="enabled disabled adaptive between_tools"
    ),
    "block_binding": _shape("prefix_mismatch_behavior"),
    "output_config": _shape("effort format task_budget"),
    "task_budget": _shape("total remaining", kinds="tokens"),
    "compaction": _shape("instructions", kinds="summarize"),
    "context_management": _shape("edits"),
    "edits": _shape(
        "trigger keep clear_at_least clear_tool_inputs exclude_tools instructions pause_after_compaction",
        kinds=r"(?:clear_tool_uses|clear_thinking|compact)_\d+",
    ),
    "fallbacks": _shape("model max_tokens output_config speed thinking"),
    "fallback_credit_token": _shape("token mode"),
    "resumption": _shape("token", kinds="enabled disabled"),
}

_OPENAI_PART = _shape(
    """text refusal annotations detail image_url audio_url video_url input_audio file file_data filename
    format prompt_cache_breakpoint cache_control stdout stderr created_by encrypted_content""",
    own="logprobs outcome parsed",
    kinds="""(?:input_|output_|summary_|reasoning_)?text refusal (?:image|audio|video)_url input_image
    input_audio input_file file computer_screenshot encrypted_content""",
)
_OPENAI_TOOL = _shape(
    """name namespace description function custom strict async allowed_callers defer_loading format tools
    execution environment display_height display_width cache_control add remove replace""",
    own="parameters output_schema",
    kinds="function custom namespace local_shell shell apply_patch tool_search computer computer_use_preview",
)
_OPENAI_FUNCTION = _shape("name description strict arguments input format", own="parameters parsed_arguments")
_OPENAI_FORMAT = _shape(
    "name description strict json_schema grammar definition syntax sample_rate",
    own="schema",
    kinds=r"text json_object json_schema grammar audio/\w+",
)
_OPENAI = {
    REQUEST: _shape(
        """model messages input instructions stream stream_options store user safety_identifier service_tier
        max_tokens max_completion_tokens max_output_tokens max_tool_calls n temperature top_p seed stop
        logprobs top_logprobs frequency_penalty presence_penalty tools tool_choice parallel_tool_calls
        functions function_call response_format text verbosity reasoning reasoning_effort include truncation
        modalities audio prediction context_management prompt_cache_key prompt_cache_options
        prompt_cache_retention
        """
        # Embeddings and completions, where `paths` opens them.
        "prompt suffix echo dimensions encoding_format "
        # Routers and self-hosted servers.
        """models transforms usage include_reasoning thinking enable_thinking think cache_control top_k min_p
        top_a repetition_penalty repeat_penalty cache_prompt keep_alive session_id extra_body""",
        own="metadata client_metadata logit_bias provider chat_template_kwargs options",
    ),
    "messages": _shape(
        """role content name refusal tool_calls tool_call_id function_call annotations cache_control reasoning
        reasoning_content""",
        own="reasoning_details parsed extra_content",
    ),
    "input": _shape(
        """id role status phase content call_id name namespace async caller input output summary tools text
        encrypted_content execution environment max_output_length reasoning async_ created_by format
        signature author recipient encrypted_function_args""",
        own="""arguments parsed_arguments action actions operation pending_safety_checks
        acknowledged_safety_checks internal_chat_message_metadata_passthrough""",
        kinds="""(?:agent_)?message reasoning (?:context_)?compaction compaction_trigger additional_tools
        configuration_update (?:function|custom_tool|local_shell|shell|apply_patch|computer)_call(?:_output)?
        tool_search_(?:call|output)""",
    ),
    **dict.fromkeys(("content", "output", "summary"), _OPENAI_PART),
    **dict.fromkeys(("tools", "definition", "reference", "remove"), _OPENAI_TOOL),
    **dict.fromkeys(("add", "replace"), _shape("definition reference")),
    **dict.fromkeys(("function", "functions", "function_call", "custom"), _OPENAI_FUNCTION),
    **dict.fromkeys(("format", "response_format", "json_schema", "grammar"), _OPENAI_FORMAT),
    **dict.fromkeys(("image_url", "audio_url", "video_url"), _shape("url detail")),
    **dict.fromkeys(("prompt_cache_options", "prompt_cache_breakpoint"), _shape("mode ttl prewarm")),
    **dict.fromkeys(
        ("tool_choice", "allowed_tools"),
        _shape(
            "name function custom mode tools allowed_tools",
            kinds="function custom allowed_tools apply_patch shell computer computer_use_preview",
        ),
    ),
    "tool_calls": _shape("id index function custom", own="extra_content", kinds="function custom"),
    "input_audio": _shape("data format"),
    "file": _shape("filename file_data"),
    "audio": _shape("format voice"),
    "caller": _shape(kinds="direct"),
    "environment": _shape("skills", kinds="local"),
    "skills": _shape("name description path"),
    "cache_control": _CACHE_CONTROL,
    "stream_options": _shape("include_usage include_obfuscation continuous_usage_stats"),
    "text": _shape("format verbosity"),
    "reasoning": _shape("effort summary generate_summary context mode max_tokens enabled exclude"),
    "thinking": _shape("budget_tokens", kinds="enabled disabled adaptive auto"),
    "prediction": _shape("content", kinds="content"),
    "context_management": _shape("compact_threshold", kinds="compaction"),
    "usage": _shape("include"),
    "extra_body": _shape("google"),
    "google": _shape("thinking_config"),
    "thinking_config": _shape("include_thoughts thinking_budget thinking_level"),
}

_GEMINI_CONTENT = _shape("role parts")
_GEMINI_REQUEST = _shape(
    """model contents systemInstruction tools toolConfig generationConfig safetySettings serviceTier store
    generateContentRequest requests content taskType title outputDimensionality""",
    own="labels",
)
_GEMINI = {
    **dict.fromkeys((REQUEST, "generateContentRequest", "requests"), _GEMINI_REQUEST),
    **dict.fromkeys(("contents", "content", "systemInstruction"), _GEMINI_CONTENT),
    "parts": _shape(
        """text thought thoughtSignature inlineData functionCall functionResponse mediaResolution
        videoMetadata""",
        own="partMetadata",
    ),
    "inlineData": _shape("data mimeType displayName"),
    "mediaResolution": _shape("level numTokens"),
    "videoMetadata": _shape("startOffset endOffset fps"),
    "functionCall": _shape("id name", own="args"),
    "functionResponse": _shape("id name parts willContinue scheduling", own="response"),
    "tools": _shape("functionDeclarations computerUse"),
    "functionDeclarations": _shape(
        "name description behavior", own="parameters parametersJsonSchema response responseJsonSchema"
    ),
    "computerUse": _shape(
        "environment excludedPredefinedFunctions enablePromptInjectionDetection disabledSafetyPolicies"
    ),
    "toolConfig": _shape("functionCallingConfig"),
    "functionCallingConfig": _shape("mode allowedFunctionNames streamFunctionCallArguments"),
    "generationConfig": _shape(
        """temperature topP topK seed candidateCount maxOutputTokens stopSequences presencePenalty
        frequencyPenalty logprobs responseLogprobs responseMimeType responseModalities mediaResolution
        thinkingConfig imageConfig enableEnhancedCivicAnswers""",
        own="responseSchema responseJsonSchema",
    ),
    "thinkingConfig": _shape("includeThoughts thinkingBudget thinkingLevel"),
    "imageConfig": _shape("aspectRatio imageSize"),
    "safetySettings": _shape("category threshold method"),
}

SHAPES = {
    "anthropic": _ANTHROPIC,
    "openai": _OPENAI,
    "gemini": {
        folded(name): Shape(
            frozenset(map(folded, shape.fields)), frozenset(map(folded, shape.own_data)), None
        )
        for name, shape in _GEMINI.items()
    },
}
