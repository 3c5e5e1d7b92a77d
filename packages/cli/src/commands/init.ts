import type { Command } from 'commander';
import { resolve } from 'node:path';
import { usageError } from '../errors.js';
import type { Installation } from '../installation.js';
import type { GeneratedProject } from '../openapi/index.js';
import { paragraphs, printLines, quoteForShell, section } from '../output/text.js';
import { listTemplates, renderTemplate } from '../templates.js';
import { writeProject } from '../write-project.js';

interface InitOptions {
  list?: boolean;
  json?: boolean;
  spec?: string;
  only?: string[];
  followRefs?: boolean;
}

function templateTable(installation: Installation): string {
  const templates = listTemplates(installation);
  const width = Math.max(...templates.map(({ name }) => name.length));
  return templates.map(({ name, description }) => `${name.padEnd(width)}  ${description}`).join('\n');
}

/** Undefined for a template that is only copied. */
async function generate(template: string, options: InitOptions): Promise<GeneratedProject | undefined> {
  const { spec, only, followRefs } = options;
  if (template !== 'openapi') {
    if ((spec ?? only ?? followRefs) === undefined) return undefined;
    throw usageError('--spec, --only and --follow-refs belong to "millrace init openapi".');
  }
  if (spec === undefined)
    throw usageError('Name the document, as in "millrace init openapi shop --spec openapi.yaml".');
  const { generateProject } = await import('../openapi/index.js');
  return generateProject({ ...options, spec });
}

async function scaffold(
  installation: Installation,
  template: string,
  folder: string,
  options: InitOptions,
): Promise<void> {
  const location = resolve(folder);
  const copied = renderTemplate(installation, template, location);
  const generated = await generate(template, options);
  const files = new Map([...copied, ...(generated?.files ?? [])]);
  writeProject(location, files);
  const paths = [...files.keys()].sort();
  if (options.json) {
    return console.log(JSON.stringify({ template, folder: location, files: paths, ...generated?.facts }, null, 2));
  }
  const steps = [
    ...(location === process.cwd() ? [] : [`cd ${quoteForShell(folder)}`]),
    'npm install',
    'npx millrace run',
  ];
  const created = section(`Created a pipeline from the template "${template}" in ${location}:`, paths);
  printLines(paragraphs(created, generated?.lines ?? [], section('Next:', steps)));
}

export function addInit(program: Command, installation: Installation): void {
  program
    .command('init')
    .description('create a pipeline project from a template; never overwrites a file')
    .argument('[template]', 'the template to start from')
    .argument('[folder]', 'where to write the project', '.')
    .option('--list', 'list the templates')
    .option('--spec <file-or-url>', 'openapi: the Swagger 2 or OpenAPI 3 document')
    .option('--only <path...>', 'openapi: the lists to load; * stands for any text')
    .option('--follow-refs', 'openapi: let a $ref lead to another file or host')
    .option('--json', 'print the result as JSON')
    .action(async (template: string | undefined, folder: string, options: InitOptions) => {
      if (options.list)
        return console.log(
          options.json ? JSON.stringify(listTemplates(installation), null, 2) : templateTable(installation),
        );
      if (template === undefined) {
        throw usageError(`Name a template, as in "millrace init files my-pipeline".\n\n${templateTable(installation)}`);
      }
      await scaffold(installation, template, folder, options);
    });
}
