---
# Written by `make docs`, from the schema in vllm_fleet/study.
argument_specs:
  main:
    short_description: Provision a host and leave its servers running
    description:
      - Checks that each server answers, and puts the previous ones back if one does not.
      - Sets C(serve_result), with C(changed) and C(servers), each with C(name), C(model), C(url) and C(unit).
    options:
      fleet_dtype:
        description:
          - The compute type.
        type: str
        choices:
          - auto
          - bfloat16
          - float16
          - float32
        default: auto
      fleet_kv_cache_gib:
        description:
          - KV cache per rank, in whole GiB.
        type: raw
        default: auto
      fleet_max_model_len:
        description:
          - The longest prompt plus reply, in tokens.
        type: raw
        default: auto
      fleet_tensor_parallel_size:
        description:
          - Ranks that share one copy of the model.
        type: raw
        default: auto
      fleet_data_parallel_size:
        description:
          - Copies of the model.
        type: raw
        default: auto
      fleet_omp_threads_bind:
        description:
          - One CPU list a rank, joined by a bar; C(vllm) for vLLM's own choice; or C(nobind).
        type: raw
        default: auto
      fleet_reserved_cpus:
        description:
          - Cores, in total, kept from the workers for vLLM's front end and the client.
        type: raw
        default: auto
      fleet_preload:
        description:
          - 'Libraries to preload: C(iomp), C(tcmalloc) or absolute paths.'
        type: raw
        default: auto
      fleet_max_num_batched_tokens:
        description:
          - Tokens a step; unset leaves vLLM's default.
        type: raw
      fleet_max_num_seqs:
        description:
          - Requests a step; unset leaves vLLM's default.
        type: raw
      fleet_enforce_eager:
        description:
          - 'Skip compilation: starts sooner, but is not what you would serve.'
        type: bool
        default: false
      fleet_prefix_caching:
        description:
          - vLLM's prefix cache. Runs are isolated from each other either way.
        type: bool
        default: true
      fleet_speculative_config:
        description:
          - 'Speculative decoding: a map with the keys that vLLM takes. C(null) turns it off.'
        type: raw
      fleet_tool_parser:
        description:
          - vLLM's C(--tool-call-parser). C(auto) takes the model's own if a request log has tools.
        type: raw
        default: auto
      fleet_reasoning_parser:
        description:
          - vLLM's C(--reasoning-parser), or C(none). C(auto) follows the model and a request log.
        type: raw
        default: auto
      fleet_extra_args:
        description:
          - More arguments for C(vllm serve), one an item.
        type: raw
      fleet_extra_env:
        description:
          - More environment variables for the server.
        type: raw
      fleet_preset:
        description:
          - Start from C(cross-host), C(arm-moe), C(xeon-online), C(xeon-offline) or C(rag).
        type: raw
      fleet_suite:
        description:
          - In place of a preset, a C(serving-tests-*.json) of vLLM's.
        type: raw
      fleet_study:
        description:
          - The study's name. Running the same name again resumes it.
        type: raw
        default: default
      fleet_models:
        description:
          - Models by name.
          - Each entry takes C(id), C(revision), C(family), C(precision), C(quantize), C(served_name), C(settings).
        type: dict
      fleet_workloads:
        description:
          - Workloads by name.
          - Each entry takes C(kind), C(servers), C(dataset), C(source), C(sha256), C(prompt_tokens), C(subset_size),
            C(input_tokens), C(shared_prefix_tokens), C(batch_size), C(output_tokens), C(natural_stop), C(prompts),
            C(waves), C(concurrency), C(burst), C(rate), C(replays), C(warmups), C(temperature), C(top_p), C(top_k),
            C(seed).
        type: dict
      fleet_builds:
        description:
          - Builds by name, to compare several. By default there is one.
          - Each entry takes C(version), C(source), C(sha256), C(extras), C(python), C(interpreter), C(torch_source),
            C(packages), C(image), C(client_only), C(venv), C(environment).
        type: dict
      fleet_variants:
        description:
          - Sets of server settings by name, to compare several.
          - Each entry takes C(dtype), C(kv_cache_gib), C(max_model_len), C(tensor_parallel_size), C(data_parallel_size),
            C(omp_threads_bind), C(reserved_cpus), C(preload), C(max_num_batched_tokens), C(max_num_seqs), C(enforce_eager),
            C(prefix_caching), C(speculative_config), C(tool_parser), C(reasoning_parser), C(extra_args), C(extra_env).
        type: dict
      fleet_tuned:
        description:
          - Server settings by model, as C(tune) writes them.
          - Each entry takes C(dtype), C(kv_cache_gib), C(max_model_len), C(tensor_parallel_size), C(data_parallel_size),
            C(omp_threads_bind), C(reserved_cpus), C(preload), C(max_num_batched_tokens), C(max_num_seqs), C(enforce_eager),
            C(prefix_caching), C(speculative_config), C(tool_parser), C(reasoning_parser), C(extra_args), C(extra_env).
        type: dict
      fleet_decided:
        description:
          - What C(decide) writes for C(serve). Each key stands in for the variable of that name.
        type: raw
      fleet_quality:
        description:
          - Check each server's answers. Unset, that is done where precisions, lossy settings or builds are compared,
            or rows have C(expected). C(false) also lets a server that failed be tuned and served.
        type: raw
      fleet_min_score:
        description:
          - The share of right replies, such as 0.9, below which a server cannot win.
        type: raw
      fleet_url:
        description:
          - Measure the server that runs there, from this host.
        type: raw
      fleet_repeats:
        description:
          - Measurements of each point. An interval needs 2; a verdict usually 5.
        type: int
        default: 1
      fleet_restart:
        description:
          - Start a fresh server for each run, or each repeat.
        type: str
        choices:
          - run
          - repeat
        default: run
      fleet_slices:
        description:
          - Short turns that rivals on a host take at each load, in place of one whole run. With C(auto) they last
            about twice as long as a start. That is the default of C(check-upgrade) and C(tune); 1 means whole runs.
        type: raw
      fleet_stop_at_slo:
        description:
          - Pass over a server's higher loads once one has clearly missed C(fleet_slo).
        type: bool
        default: false
      fleet_only_models:
        description:
          - Run only these models, by name, family or id.
        type: raw
      fleet_only_precisions:
        description:
          - Run only these checkpoint precisions or dtypes.
        type: raw
      fleet_vllm_version:
        description:
          - The vLLM release.
        type: raw
        default: 0.31.0
      fleet_vllm_source:
        description:
          - C(official), C(community), or a wheel's URL or path on the controller.
        type: raw
        default: official
      fleet_vllm_sha256:
        description:
          - The wheel's checksum; required for a URL or path.
        type: raw
      fleet_vllm_extras:
        description:
          - Extras of the wheel to install, such as C(zen) for AMD EPYC.
        type: raw
      fleet_vllm_image:
        description:
          - 'Serve from a container: C(official), or an image''s name.'
        type: raw
      fleet_container_engine:
        description:
          - What runs images.
        type: str
        choices:
          - podman
          - docker
        default: podman
      fleet_packages:
        description:
          - A package list on the controller, to which builds are pinned.
        type: raw
      fleet_python:
        description:
          - The venv's Python version.
        type: raw
        default: '3.12'
      fleet_interpreter:
        description:
          - That Python on the host, if the distribution has none.
        type: raw
      fleet_torch_source:
        description:
          - PyTorch's CPU index, or C(pypi) for the larger general build where that is out of reach.
        type: str
        choices:
          - cpu
          - pypi
        default: cpu
      fleet_client_build:
        description:
          - The build whose client measures them all; the first by default.
        type: raw
      fleet_supervisor:
        description:
          - C(process) needs neither systemd nor root, and installs no OS packages.
        type: str
        choices:
          - systemd
          - process
        default: systemd
      fleet_root:
        description:
          - 'Our folder on the host: C(/opt/vllm-fleet), or C(~/.vllm-fleet) with C(process).'
        type: raw
      fleet_user:
        description:
          - The service account.
        type: raw
        default: vllm-fleet
      fleet_port:
        description:
          - The port of measured servers, and by default of a served one.
        type: int
        default: 8000
      fleet_hf_token:
        description:
          - For gated models. Defaults to the controller's C(HF_TOKEN).
        type: raw
        no_log: true
      fleet_closed_network:
        description:
          - The controller downloads wheels, models and datasets for hosts.
        type: bool
        default: false
      fleet_cache_dir:
        description:
          - Where the controller keeps them, and samples of request logs.
        type: raw
        default: ~/.cache/vllm-fleet
      fleet_proxy:
        description:
          - The proxy for downloads.
        type: raw
        no_log: true
      fleet_no_proxy:
        description:
          - Hosts that are reached without it.
        type: raw
      fleet_ca_bundle:
        description:
          - 'All trusted CAs: a PEM file on the machine that connects.'
        type: raw
      fleet_index_url:
        description:
          - A mirror of the Python package index.
        type: raw
        no_log: true
      fleet_github_url:
        description:
          - A mirror of GitHub, for the official wheel and Triton.
        type: raw
        no_log: true
      fleet_torch_index_url:
        description:
          - A mirror of PyTorch's CPU index.
        type: raw
        no_log: true
      fleet_hub_url:
        description:
          - A mirror of the model hub.
        type: raw
      fleet_download_env:
        description:
          - More variables for downloads. They reach no server or result.
        type: raw
        no_log: true
      fleet_vocabulary:
        description:
          - 'GPT-OSS''s vocabulary: a URL, or a file on the controller.'
        type: raw
        default: https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken
      fleet_vocabulary_sha256:
        description:
          - Its checksum.
        type: raw
        default: 446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d
      fleet_serve:
        description:
          - The servers to leave running, by name.
          - Each entry takes C(port), C(cores).
        type: dict
      fleet_serve_state:
        description:
          - C(removed) takes them away, or those that a filter names.
        type: str
        choices:
          - running
          - removed
        default: running
      fleet_allow:
        description:
          - 'What C(serve) may take from clients unasked: C(stop), C(address), C(key), C(context), C(tools) or C(tuning).'
        type: raw
      fleet_listen:
        description:
          - Their address. Unset, a serving host keeps its own. Any but loopback needs an API key.
        type: raw
      fleet_api_key:
        description:
          - For them, or for C(fleet_url). Defaults to the controller's C(FLEET_API_KEY).
        type: raw
        no_log: true
      fleet_old_api_key:
        description:
          - A second key for them, during a rotation. Defaults to C(FLEET_OLD_API_KEY).
        type: raw
        no_log: true
      fleet_metrics_key:
        description:
          - A key that opens only C(/metrics). Defaults to C(FLEET_METRICS_KEY).
        type: raw
        no_log: true
      fleet_remove_keys:
        description:
          - Any of C(api), C(old) and C(metrics). A host keeps a key that is neither given nor named here.
        type: raw
      fleet_drain_notice:
        description:
          - Seconds for which a server fails its health check before it may stop.
        type: int
        default: 15
      fleet_drain_timeout:
        description:
          - Seconds after that for its requests to finish.
        type: int
        default: 300
      fleet_settle_time:
        description:
          - Seconds that a new server must last before the next batch changes.
        type: int
        default: 15
      fleet_pause_serving:
        description:
          - Let a study stop a host's servers, and bring them back after it.
        type: bool
        default: false
      fleet_attempts:
        description:
          - Tries of an invalid run, each time that the study is started.
        type: int
        default: 2
      fleet_redo:
        description:
          - C(suspect) measures suspect runs again, each time that the study is started.
        type: raw
      fleet_start_timeout:
        description:
          - Seconds for a server to answer its first completion.
        type: int
        default: 1800
      fleet_run_timeout:
        description:
          - Seconds for one run.
        type: int
        default: 14400
      fleet_stall_timeout:
        description:
          - Seconds without a new token before a server counts as hung.
        type: int
        default: 600
      fleet_reconnect_timeout:
        description:
          - Seconds that the controller waits for a host that it lost.
        type: int
        default: 1800
      fleet_results_dir:
        description:
          - Where the controller keeps studies.
        type: raw
        default: results
      fleet_bandwidth_gbs:
        description:
          - The GB/s that all of the host's cores read at once. It narrows C(plan)'s hours.
        type: raw
