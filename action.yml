name: evalkit
description: Run a prompt suite, block an edit that makes it worse, and keep one comment up to date.
inputs:
  suite:
    description: The suite file, a folder of suites, or several of either, one to a line.
    default: suite.yaml
  budget:
    description: A cap in US dollars, in place of the suite's. Several suites share it.
    default: ""
  blame:
    description: Whether to search for the line of the prompt that did the damage, within the same budget.
    default: "false"
  propose:
    description: Whether to also propose a fix, within the same budget. It takes one suite; several get blame alone.
    default: "false"
  propose-model:
    description: The model that writes the fix.
    default: ""
  key-env:
    description: The variables that hold the suite's keys, separated by spaces. Empty for a suite that needs none.
    default: OPENAI_API_KEY
  pass-forks:
    description: Whether a pull request that gets no secrets passes unevaluated. Otherwise the job fails.
    default: "false"
  docs:
    description: Git pathspecs, separated by spaces. A change to these files alone is not evaluated.
    default: "docs/ README* CHANGELOG* CONTRIBUTING* LICENSE*"
  extras:
    description: evalkit's extras to install, such as local.
    default: ""
  environment:
    description: Where to install evalkit. `own` is a new environment, `job` is the job's Python, and `auto` takes the
      job's only for a suite that runs your code.
    default: auto
  github-token:
    description: The token to comment with.
    default: ${{ github.token }}
outputs:
  exit-code:
    description: 0 passed or skipped, 1 failed the gate, 2 no decision, 3 waiting for a batch.
    value: ${{ steps.run.outputs.code || steps.plan.outputs.code }}
  run:
    description: The run folder, with report.html and junit.xml, or the folder of several runs. Empty if nothing was run.
    value: ${{ steps.run.outputs.folder }}
runs:
  using: composite
  steps:
    - name: Decide whether to run
      id: plan
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        DOCS: ${{ inputs.docs }}
        KEYS: ${{ inputs.key-env }}
        PASS_FORKS: ${{ inputs.pass-forks }}
        BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        SOURCE: ${{ github.event.pull_request.head.repo.full_name || github.repository }}
      run: |
        set -f
        skip() { printf 'code=%s\nnotice=%s\n' "$1" "$2" >>"$GITHUB_OUTPUT"; exit 0; }
        suites=()
        while IFS= read -r line; do
          if [ -e "$line" ]; then suites+=("$line"); else read -ra words <<<"$line"; suites+=("${words[@]}"); fi
        done <<<"$SUITE"
        cache=.evalkit
        if [ "${#suites[@]}" = 1 ] && [ ! -d "${suites[0]}" ]; then cache=$(dirname "${suites[0]}")/.evalkit; fi
        printf '%s\n' "${suites[@]}" >"$RUNNER_TEMP/evalkit-suites.txt"
        docs_only() {
          local all docs file folder suite
          # shellcheck disable=SC2086
          docs=$(git -c core.quotePath=false diff --name-only --no-renames "$BASE...HEAD" -- $DOCS) || return 1
          all=$(git -c core.quotePath=false diff --name-only --no-renames "$BASE...HEAD")
          [ -n "$all" ] && [ "$all" = "$docs" ] || return 1
          # Prompts are Markdown too: a file that a suite or the code names, or that lies in a suite's folder, is no
          # mere document.
          for suite in "${suites[@]}"; do
            [ -e "$suite" ] || return 1
            folder=$(git -C "$([ -d "$suite" ] && echo "$suite" || dirname "$suite")" rev-parse --show-prefix)
            while IFS= read -r file; do
              if [[ "$file" == \"* ]] || grep -rqF -- "${file##*/}" "$suite"; then return 1; fi
              if [ -n "$folder" ] && [[ "$file" == "$folder"* ]]; then return 1; fi
              if git grep -qF -e "${file##*/}" -e "\"${file%%/*}" -e "'${file%%/*}" -- '*.py'; then return 1; fi
            done <<<"$all"
          done
        }
        {
          echo "name=evalkit-$(printf %s "${suites[*]}" | tr -c 'A-Za-z0-9._-' - | cut -c1-200)"
          echo "cache=$cache"
        } >>"$GITHUB_OUTPUT"
        if [ -n "$DOCS" ] && [ -n "$BASE" ] && docs_only 2>/dev/null; then
          skip 0 "Only documents changed, so the suite was not run and nothing was spent."
        fi
        if [ "$SOURCE" != "$GITHUB_REPOSITORY" ] || [ "$GITHUB_ACTOR" = "dependabot[bot]" ]; then
          for key in $KEYS; do
            if [ -z "${!key:-}" ]; then
              skip "$([ "$PASS_FORKS" = true ] && echo 0 || echo 2)" "The suite was not run: GitHub gives no secrets \
        to a pull request from a fork or from Dependabot, so $key is empty. A maintainer can review the change and \
        push it to a branch of this repository."
            fi
          done
        fi

    - name: Install evalkit
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
        ENVIRONMENT: ${{ inputs.environment }}
        SUITE: ${{ inputs.suite }}
      run: |
        if command -v evalkit >/dev/null; then exit 0; fi
        package="$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
        # A suite names the user's code as `function: ...`, as `FILE.py:NAME`, or as `package.module:name` after `type`
        # or in `tools`.
        names_code='(^|[{,[:space:]])function:[ ]*[^ {]|\.py:|(type:|tools:.*|^ *-) *.?[A-Za-z_][A-Za-z0-9_.]*:[A-Za-z_]'
        runs_code() {
          local path words
          while IFS= read -r path; do
            if [ -e "$path" ]; then words=("$path"); else read -ra words <<<"$path"; fi
            if [ -n "$path" ] && grep -rqsE --include='*.y*ml' --include='*.json' -- "$names_code" "${words[@]}"; then
              return 0
            fi
          done <<<"$SUITE"
          return 1
        }
        if [ "$ENVIRONMENT" = job ] || { [ "$ENVIRONMENT" = auto ] && runs_code; }; then
          python -m pip list --format=freeze --exclude-editable >"$RUNNER_TEMP/evalkit-keep.txt"
          python -m pip install --quiet --constraint "$RUNNER_TEMP/evalkit-keep.txt" "$package" || {
            echo "::error title=evalkit::evalkit could not be installed without changing the job's packages." \
              "Install it yourself in an earlier step, with the versions that you accept."
            exit 1
          }
        else
          python -m venv "$RUNNER_TEMP/evalkit-env"
          scripts=$RUNNER_TEMP/evalkit-env/bin ending=""
          if [ -d "$RUNNER_TEMP/evalkit-env/Scripts" ]; then scripts=$RUNNER_TEMP/evalkit-env/Scripts ending=.exe; fi
          "$scripts/python$ending" -m pip install --quiet "$package"
          # Only the command goes on the path, so that later steps keep the job's own Python.
          mkdir -p "$RUNNER_TEMP/evalkit-bin"
          ln -sf "$scripts/evalkit$ending" "$RUNNER_TEMP/evalkit-bin/evalkit$ending"
          echo "$RUNNER_TEMP/evalkit-bin" >>"$GITHUB_PATH"
        fi

    - name: Restore the cache
      if: steps.plan.outputs.notice == ''
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.plan.outputs.cache }}
        key: ${{ steps.plan.outputs.name }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.plan.outputs.name }}-

    - name: Run the suite
      id: run
      if: steps.plan.outputs.notice == ''
      shell: bash
      env:
        BUDGET: ${{ inputs.budget }}
        BLAME: ${{ inputs.blame }}
        PROPOSE: ${{ inputs.propose }}
        MODEL: ${{ inputs.propose-model }}
        CACHE: ${{ steps.plan.outputs.cache }}
      run: |
        suites=()
        while IFS= read -r line; do suites+=("$line"); done <"$RUNNER_TEMP/evalkit-suites.txt"
        folder=$(mktemp -d "$RUNNER_TEMP/evalkit.XXXXXX")
        command=(run)
        if [ "${#suites[@]}" != 1 ] || [ -d "${suites[0]}" ]; then
          if [ "$BLAME" = true ] || [ "$PROPOSE" = true ]; then command=(run --blame); fi
        elif [ "$PROPOSE" = true ]; then
          command=(propose --with-holdout ${MODEL:+--model "$MODEL"})
        elif [ "$BLAME" = true ]; then
          command=(blame --with-holdout)
        fi
        options=(--out "$folder" --cache "$CACHE/cache.db" ${BUDGET:+--budget "$BUDGET"} -- "${suites[@]}")
        code=0
        evalkit "${command[@]}" "${options[@]}" || code=$?
        if [ "${command[0]}" != run ] && [ ! -f "$folder/run.json" ]; then
          echo "There may be no edited prompt to blame, so the suite is only run."
          command=(run) code=0
          evalkit run "${options[@]}" || code=$?
        fi
        if [ -f "$folder/run.json" ] || [ -f "$folder/suites.json" ]; then
          for run in "$folder" "$folder"/*; do
            [ -f "$run/run.json" ] || continue
            decision=0
            evalkit gate "$run" --junit "$run/junit.xml" >"$run/gate.txt" || decision=$?
          done
          # Blame's own exit code says nothing of the gate, where the suite has one.
          if [ "${command[0]}" != run ] && grep -q '^    "gate":' "$folder/run.json"; then
            code=$decision
            cat "$folder/gate.txt"
          fi
          echo "folder=$folder" >>"$GITHUB_OUTPUT"
        else
          code=2
          echo "notice=The suite could not be run. The job's log gives the cause and the cure." >>"$GITHUB_OUTPUT"
        fi
        echo "code=$code" >>"$GITHUB_OUTPUT"

    - name: Save the cache
      if: always() && steps.plan.outputs.notice == ''
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.plan.outputs.cache }}
        key: ${{ steps.plan.outputs.name }}-${{ github.run_id }}-${{ github.run_attempt }}

    - name: Upload the report
      id: upload
      if: steps.run.outputs.folder != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.plan.outputs.name }}
        path: ${{ steps.run.outputs.folder }}
        overwrite: true

    - name: Comment and decide
      if: ${{ !cancelled() }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        SUITE: ${{ inputs.suite }}
        FOLDER: ${{ steps.run.outputs.folder }}
        REPORT: ${{ steps.upload.outputs.artifact-url }}
        NOTICE: ${{ steps.plan.outputs.notice || steps.run.outputs.notice }}
        CODE: ${{ steps.run.outputs.code || steps.plan.outputs.code }}
      run: |
        if [ -n "$NOTICE" ]; then echo "::notice title=evalkit::$NOTICE"; fi
        evalkit comment "${FOLDER:-.}" --key="$SUITE" --report-url="$REPORT" --notice="$NOTICE" >/dev/null ||
          echo "::warning title=evalkit::The comment could not be posted. The job summary has the result."
        exit "${CODE:-2}"
