import type { Command } from 'commander';
import { resolve } from 'node:path';
import { usageError } from '../errors.js';
import type { Installation } from '../installation.js';
import { paragraphs, quoteForShell, section } from '../output/text.js';
import { listTemplates, renderTemplate } from '../templates.js';
import { writeProject } from '../write-project.js';

interface InitOptions {
  list?: boolean;
  json?: boolean;
}

function templateTable(installation: Installation): string {
  const templates = listTemplates(installation);
  const width = Math.max(...templates.map(({ name }) => name.length));
  return templates.map(({ name, description }) => `${name.padEnd(width)}  ${description}`).join('\n');
}

function scaffold(installation: Installation, template: string, folder: string, { json }: InitOptions): void {
  const location = resolve(folder);
  const files = renderTemplate(installation, template, location);
  writeProject(location, files);
  const paths = [...files.keys()].sort();
  if (json) return console.log(JSON.stringify({ template, folder: location, files: paths }, null, 2));
  const steps = [
    ...(location === process.cwd() ? [] : [`cd ${quoteForShell(folder)}`]),
    'npm install',
    'npx tsx pipeline.ts',
  ];
  const lines = paragraphs(section(`Created a "${template}" pipeline in ${location}:`, paths), section('Next:', steps));
  console.log(lines.join('\n'));
}

export function addInit(program: Command, installation: Installation): void {
  program
    .command('init')
    .description('create a pipeline project from a template; never overwrites a file')
    .argument('[template]', 'the template to start from')
    .argument('[folder]', 'where to write the project', '.')
    .option('--list', 'list the templates')
    .option('--json', 'print the result as JSON')
    .action((template: string | undefined, folder: string, options: InitOptions) => {
      if (options.list)
        return console.log(
          options.json ? JSON.stringify(listTemplates(installation), null, 2) : templateTable(installation),
        );
      if (template === undefined) {
        throw usageError(`Name a template, as in "millrace init files my-pipeline".\n\n${templateTable(installation)}`);
      }
      scaffold(installation, template, folder, options);
    });
}
