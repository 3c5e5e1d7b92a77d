import { PATH_SEPARATOR, suggest } from '@millrace/core';
import { Option, type Command } from 'commander';
import { usageError } from '../errors.js';
import {
  describeTables,
  type DescribedColumn,
  type DescribedTable,
  type SourcePath,
} from '../output/described-tables.js';
import { printJson, toJson } from '../output/json.js';
import { drawMermaid } from '../output/mermaid.js';
import { alignRows } from '../output/table.js';
import { indented, paragraphs, printLines } from '../output/text.js';
import { openPipeline } from '../target/open.js';
import { withTargetOptions, type TargetOptions } from '../target/options.js';

interface SchemaOptions extends TargetOptions {
  mermaid?: boolean;
  typescript?: boolean;
  json?: boolean;
}

/** The named tables, each with those nested in it. */
function pickTables(tables: readonly DescribedTable[], names: readonly string[]): readonly DescribedTable[] {
  if (names.length === 0) return tables;
  const picked = new Set<string | undefined>();
  for (const name of names) {
    const table = tables.find((each) => each.name.toLowerCase() === name.toLowerCase());
    if (!table) {
      const known = tables.map((each) => each.name);
      throw usageError(`There is no table "${name}". ${suggest(name, known)}`);
    }
    picked.add(table.name);
  }
  for (const { name, parent } of tables) if (picked.has(parent)) picked.add(name);
  return tables.filter(({ name }) => picked.has(name));
}

const formatKey = (key: string): string => (/^[\p{L}\p{M}\p{N}_]+$/u.test(key) ? key : toJson(key));

function formatPath(path: SourcePath): string {
  const steps = path.map((spellings) => {
    const keys = spellings.map(formatKey).join(' | ');
    return spellings.length > 1 ? `(${keys})` : keys;
  });
  return steps.join('.');
}

function formatColumnNote({ name, sourcePath, variantOf, untyped }: DescribedColumn): string {
  if (variantOf !== undefined) return `values that did not fit ${variantOf}`;
  const hasOneSpelling = sourcePath.every((spellings) => spellings.length <= 1);
  const joinedPath = sourcePath.flat().join(PATH_SEPARATOR);
  const isPathObvious = hasOneSpelling && (joinedPath === name || joinedPath === '');
  const notes: string[] = [];
  if (!isPathObvious) notes.push(`from ${formatPath(sourcePath)}`);
  if (untyped) notes.push('only nulls so far');
  return notes.join(', ');
}

function tableLines({ name, parent, sourcePath, columns }: DescribedTable): string[] {
  const path = formatPath(sourcePath);
  const origin = path ? `, from ${path}` : '';
  const title = parent === undefined ? name : `${name} (nested in ${parent}${origin})`;
  const rows = columns.map((column) => [column.name, column.type, formatColumnNote(column)]);
  return [title, ...indented(alignRows(rows))];
}

async function schema(names: string[], options: SchemaOptions): Promise<void> {
  const manager = await openPipeline(options, { about: 'dataset' });
  const schemas = await manager.schemas();
  const tables = pickTables(schemas.flatMap(describeTables), names);
  if (options.json) return printJson({ tables });
  if (options.typescript) {
    const { renderTypes } = await import('../output/typescript.js');
    const picked = tables.map(({ name }) => name);
    return printLines(renderTypes(schemas, await manager.describe(picked), picked));
  }
  if (options.mermaid) return printLines(drawMermaid(tables));
  printLines(tables.length > 0 ? paragraphs(...tables.map(tableLines)) : ['There are no tables.']);
}

export function addSchema(program: Command): void {
  const command = program
    .command('schema')
    .description("show the dataset's tables and columns, and the source keys that they come from")
    .argument('[table...]', 'only these tables, with their nested tables')
    .addOption(new Option('--mermaid', 'print a Mermaid diagram').conflicts('json'))
    .addOption(new Option('--typescript', 'print a type for the rows of each table').conflicts(['json', 'mermaid']))
    .option('--json', 'print the result as JSON');
  withTargetOptions(command).action(schema);
}
