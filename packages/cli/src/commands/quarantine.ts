import { pluralize, type ReplayOptions, type ReplayReport } from '@millrace/core';
import type { QuarantineContents } from '@millrace/engine/manage';
import type { Command } from 'commander';
import { confirmDeletion } from '../confirm.js';
import { usageError } from '../errors.js';
import { printJson, RawJson } from '../output/json.js';
import { alignRows } from '../output/table.js';
import { indented, paragraphs, printLines, section } from '../output/text.js';
import { requireConfigured } from '../target/config.js';
import { importExport } from '../target/module.js';
import { openPipeline } from '../target/open.js';
import {
  envOption,
  parseNonEmpty,
  parseWholeNumber,
  withTargetOptions,
  type TargetOptions,
} from '../target/options.js';

interface QuarantineFlags extends TargetOptions {
  load?: string[];
  limit?: number;
  fix?: string;
  all?: boolean;
  yes?: boolean;
  json?: boolean;
}

const MAX_ROW_LENGTH = 200;
const EMPTY = 'There are no such rows in the quarantine.';

const countRows = (loads: QuarantineContents['loads']): number => loads.reduce((sum, { rows }) => sum + rows, 0);

function countByResource(loads: QuarantineContents['loads']): string[] {
  const counts = new Map<string, number>();
  for (const { source, resource, rows } of loads) {
    const name = `${source}.${resource}`;
    counts.set(name, (counts.get(name) ?? 0) + rows);
  }
  return alignRows(
    [...counts].map(([name, rows]) => [name, pluralize(rows, 'row')]),
    { right: [1] },
  );
}

async function list(resources: string[], flags: QuarantineFlags): Promise<void> {
  const manager = await openPipeline(flags, { about: 'pipeline' });
  const { loads, rows } = await manager.quarantine({ resources, loadIds: flags.load ?? [] }, flags.limit ?? 0);
  const total = countRows(loads);
  if (flags.json) return printJson({ total, rows: rows.map((each) => ({ ...each, row: new RawJson(each.row) })) });
  if (total === 0) return printLines([EMPTY]);
  const details = rows.map(({ source, resource, position, loadId, reason, row }) => {
    const shown = row.length > MAX_ROW_LENGTH ? `${row.slice(0, MAX_ROW_LENGTH).toWellFormed()}…` : row;
    return [`${source}.${resource}, ${position}, in load ${loadId}`, ...indented([reason, shown])];
  });
  const more = total > rows.length ? [`Raise --limit to see the other ${pluralize(total - rows.length, 'row')}.`] : [];
  printLines(paragraphs(section('Quarantined', countByResource(loads)), ...details, more));
}

function printReplay({ resources }: ReplayReport): void {
  const blocks = Object.entries(resources).map(([name, { replayed, kept, reasons }]) => [
    `${name}: ${pluralize(replayed, 'row')} loaded, ${kept} left in the quarantine`,
    ...indented(
      reasons.map(({ reason, position, rows }) => {
        const example = rows > 1 ? `, such as ${position}` : ` (${position})`;
        return `${pluralize(rows, 'row')}${position && example}: ${reason}`;
      }),
    ),
  ]);
  printLines(blocks.length > 0 ? paragraphs(...blocks) : [EMPTY]);
}

const isFix = (value: unknown): value is NonNullable<ReplayOptions['fix']> => typeof value === 'function';

async function replay(resources: string[], flags: QuarantineFlags): Promise<void> {
  const pipeline = await requireConfigured(flags.pipeline, flags.env);
  const noFileMessage =
    'There is no such file as --fix names. Give a module that has: export default (row) => ({ ...row })';
  const fix = flags.fix === undefined ? undefined : await importExport(flags.fix, isFix, 'function', noFileMessage);
  const report = await pipeline.replay({ resources: resources.length > 0 ? resources : undefined, fix });
  if (flags.json) printJson(report);
  else printReplay(report);
  if (Object.values(report.resources).some(({ kept }) => kept > 0)) process.exitCode = 1;
}

async function clear(resources: string[], flags: QuarantineFlags): Promise<void> {
  if ((resources.length > 0 || flags.load !== undefined) === (flags.all === true))
    throw usageError('Say what to clear: the names of resources, --load ID, or else --all.');
  const manager = await openPipeline(flags, { about: 'pipeline' });
  const { loads } = await manager.quarantine({ resources, loadIds: flags.load ?? [] }, 0);
  if (loads.length > 0) {
    if (!flags.yes) await confirmDeletion(section('This deletes from the quarantine:', countByResource(loads)));
    await manager.clearQuarantine(loads);
  }
  if (flags.json) printJson({ cleared: countRows(loads) });
  else printLines(loads.length > 0 ? section('Deleted from the quarantine:', countByResource(loads)) : [EMPTY]);
}

export function addQuarantine(program: Command): void {
  const quarantine = program.command('quarantine').description('list, load or delete the bad rows that were set aside');
  const addAction = (name: string, description: string): Command =>
    quarantine
      .command(name)
      .description(description)
      .argument('[resource...]', 'only the rows of these, each as name or source.name')
      .option('--json', 'print the result as JSON');
  withTargetOptions(
    addAction('list', 'show the rows and what is wrong with them, newest load first')
      .option('--load <id...>', 'only the rows of these loads')
      .option('--limit <count>', 'how many rows to show', parseWholeNumber, 20),
  ).action(list);
  addAction('replay', 'load the rows that are good now, and exit with 1 if any stay')
    .option('--fix <module>', 'a file that exports a function, which gives the row to load in place of each')
    .option('--pipeline <name>', 'the pipeline of the config, when there are several', parseNonEmpty)
    .addOption(envOption())
    .action(replay);
  withTargetOptions(
    addAction('clear', 'delete rows for good; says what, and asks first')
      .option('--load <id...>', 'only the rows of these loads')
      .option('--all', "all of the pipeline's rows")
      .option('-y, --yes', 'do not ask'),
  ).action(clear);
}
