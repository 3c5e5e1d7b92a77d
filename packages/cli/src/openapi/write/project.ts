// Writes the files of a project that depend on the document. Their names never do.
import { paragraphs } from '../../output/text.js';
import type { ProjectInput, ProjectPlan } from '../plan/types.js';
import { joinLines, objectCode, renderCode, surround, type Code } from './layout.js';
import { RowTypes } from './row-types.js';
import { makeInputValue, renderSamples } from './samples.js';
import { renderSource } from './source.js';
import { quote } from './text.js';

const READ_VARIABLE = [
  'function readVariable(name: string): string {',
  '  const value = process.env[name];',
  '  if (!value) throw new Error(`Set the environment variable ${name}. source.ts says what it is for.`);',
  '  return value;',
  '}',
];

const isRequiredVariable = ({ isSecret, fallback }: ProjectInput): boolean => !isSecret && fallback === undefined;

function inputCode({ variable, isSecret, fallback }: ProjectInput): Code {
  if (isSecret) return `secret(${quote(variable)})`;
  return fallback === undefined ? `readVariable(${quote(variable)})` : `process.env.${variable} ?? ${quote(fallback)}`;
}

function renderConfig({ name, className, inputs }: ProjectPlan): string {
  const imports = ['defineConfig', 'duckdb', ...(inputs.some(({ isSecret }) => isSecret) ? ['secret'] : [])];
  const options = objectCode(inputs.map((input) => [input.option, inputCode(input)]));
  return joinLines(
    paragraphs(
      [`import { ${imports.join(', ')} } from 'millrace';`, `import { ${className} } from './source.js';`],
      inputs.some(isRequiredVariable) ? READ_VARIABLE : [],
      renderCode(surround(`const source = () => new ${className}(`, options, ');')),
      [
        'export default defineConfig({',
        `  pipelines: { ${quote(name)}: { source, destination: duckdb(${quote(`${name}.duckdb`)}) } },`,
        '});',
      ],
    ),
  );
}

function renderPipeline({ name }: ProjectPlan): string {
  return joinLines([
    "import { exitWithError } from 'millrace';",
    "import config from './millrace.config.js';",
    '',
    `await config.pipeline(${quote(name)}).run().catch(exitWithError);`,
  ]);
}

function renderTest({ className, inputs }: ProjectPlan): string {
  const options = objectCode(
    inputs.map((input) => [input.option, input.option === 'baseUrl' ? 'server.url' : quote(makeInputValue(input))]),
  );
  return joinLines([
    "import { testPipeline } from 'millrace/testing';",
    "import { expect, onTestFinished, test } from 'vitest';",
    "import { startSampleApi } from './sample-api.js';",
    "import { SAMPLES } from './samples.js';",
    `import { ${className} } from './source.js';`,
    '',
    "test('loads every list, and a second run repeats no row', { timeout: 120_000 }, async () => {",
    '  const server = await startSampleApi(SAMPLES);',
    '  onTestFinished(() => server.stop());',
    ...renderCode(surround(`const api = new ${className}(`, options, ');'), '  '),
    '  const warehouse = testPipeline();',
    '',
    '  const first = await warehouse.run(api);',
    '  for (const { table } of SAMPLES) expect(first.tables[table], table).toHaveLength(1);',
    '',
    '  const second = await warehouse.run(api);',
    '  expect(second.tables).toEqual(first.tables);',
    '});',
  ]);
}

/** Has only names that were made here, so nothing needs escaping. */
function renderReadme({ name, className, inputs }: ProjectPlan): string {
  function describe({ variable, isSecret, fallback }: ProjectInput): string {
    if (isSecret) return `| \`${variable}\` | A secret, from the environment or \`.env\` |`;
    return `| \`${variable}\` | From the environment${fallback === undefined ? '' : ', with a default'} |`;
  }
  return joinLines([
    `# A Millrace pipeline for ${className}`,
    '',
    `Loads the API's lists into \`${name}.duckdb\`. The code started from an OpenAPI document, and is yours to edit.`,
    '',
    '```sh',
    'npm install',
    'npx millrace run      # load from the API',
    'npm test              # load from a stand-in on this machine',
    'npm run typecheck',
    '```',
    '',
    '| Variable | Is |',
    '|---|---|',
    ...inputs.map(describe),
    '',
    '| File | What it holds |',
    '|---|---|',
    '| `source.ts` | The client, and a method for each table. Its comments say what was guessed |',
    '| `types.ts` | The types of the rows |',
    '| `millrace.config.ts` | The variables and the destination |',
    '| `pipeline.ts` | A program that runs it |',
    '| `source.test.ts`, `samples.ts`, `sample-api.ts` | A test, its made-up responses and their server |',
    '',
    'The manual is in `node_modules/millrace/docs/`: see `openapi.md` and `rest.md`.',
  ]);
}

export function renderProject(plan: ProjectPlan): Map<string, string> {
  const types = new RowTypes(plan);
  return new Map([
    ['README.md', renderReadme(plan)],
    ['millrace.config.ts', renderConfig(plan)],
    ['pipeline.ts', renderPipeline(plan)],
    ['samples.ts', renderSamples(plan)],
    ['source.test.ts', renderTest(plan)],
    ['source.ts', renderSource(plan, types)],
    ['types.ts', types.render()],
  ]);
}
