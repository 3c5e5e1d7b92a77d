import { PATH_SEPARATOR, PipelineError, suggest } from '@millrace/core';
import { Option, type Command } from 'commander';
import {
  describeTables,
  type DescribedColumn,
  type DescribedTable,
  type SourcePath,
} from '../output/described-tables.js';
import { mermaidOf } from '../output/mermaid.js';
import { alignRows } from '../output/table.js';
import { indented, paragraphs, printJson, printLines, toJson } from '../output/text.js';
import { openTarget, withTargetOptions, type TargetOptions } from '../target/options.js';

interface SchemaOptions extends TargetOptions {
  mermaid?: boolean;
  json?: boolean;
}

/** The named tables, each with those nested in it. */
function pickTables(tables: readonly DescribedTable[], names: readonly string[]): readonly DescribedTable[] {
  if (names.length === 0) return tables;
  const picked = new Set<string | undefined>();
  for (const name of names) {
    const table = tables.find((each) => each.name.toLowerCase() === name.toLowerCase());
    if (!table)
      throw new PipelineError(
        'INVALID_OPTION',
        `There is no table "${name}". ${suggest(
          name,
          tables.map((each) => each.name),
        )}`,
      );
    picked.add(table.name);
  }
  for (const { name, parent } of tables) if (picked.has(parent)) picked.add(name);
  return tables.filter(({ name }) => picked.has(name));
}

function pathText(path: SourcePath): string {
  const keyText = (key: string): string => (/^[\p{L}\p{M}\p{N}_]+$/u.test(key) ? key : toJson(key));
  return path
    .map((spellings) =>
      spellings.length > 1 ? `(${spellings.map(keyText).join(' | ')})` : spellings.map(keyText).join(''),
    )
    .join('.');
}

function noteOn({ name, sourcePath, variantOf, untyped }: DescribedColumn): string {
  if (variantOf !== undefined) return `values that did not fit ${variantOf}`;
  const isObvious =
    sourcePath.every((spellings) => spellings.length <= 1) &&
    [name, ''].includes(sourcePath.flat().join(PATH_SEPARATOR));
  return [...(isObvious ? [] : [`from ${pathText(sourcePath)}`]), ...(untyped ? ['only nulls so far'] : [])].join(', ');
}

function tableLines({ name, parent, sourcePath, columns }: DescribedTable): string[] {
  const title =
    parent === undefined
      ? name
      : `${name} (nested in ${parent}${pathText(sourcePath) && `, from ${pathText(sourcePath)}`})`;
  return [title, ...indented(alignRows(columns.map((column) => [column.name, column.type, noteOn(column)])))];
}

async function schema(names: string[], options: SchemaOptions): Promise<void> {
  const { manager } = await openTarget(options, { about: 'dataset' });
  const tables = pickTables((await manager.schemas()).flatMap(describeTables), names);
  if (options.json) return printJson({ tables });
  if (options.mermaid) return printLines(mermaidOf(tables));
  printLines(tables.length > 0 ? paragraphs(...tables.map(tableLines)) : ['There are no tables.']);
}

export function addSchema(program: Command): void {
  const command = program
    .command('schema')
    .description("show the dataset's tables and columns, and the source keys that they come from")
    .argument('[table...]', 'only these tables, with their nested tables')
    .addOption(new Option('--mermaid', 'print a Mermaid diagram').conflicts('json'))
    .option('--json', 'print the result as JSON');
  withTargetOptions(command).action(schema);
}
