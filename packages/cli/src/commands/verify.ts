import {
  formatCount,
  isRecord,
  pluralize,
  type RowSample,
  type TableVerdict,
  type VerifyOptions,
  type VerifyReport,
} from '@millrace/core';
import type { Pipeline } from '@millrace/sdk';
import type { Command } from 'commander';
import { statSync } from 'node:fs';
import { printJson, toJson } from '../output/json.js';
import { alignRows } from '../output/table.js';
import { paragraphs, printLines, section } from '../output/text.js';
import { findConfigFile, requireConfigured } from '../target/config.js';
import { importExport } from '../target/module.js';
import { envOption } from '../target/options.js';
import { importSource } from '../target/source.js';

interface VerifyFlags {
  env?: string;
  only?: string[];
  repair?: boolean;
  json?: boolean;
}

const KINDS = ['missing', 'extra', 'different', 'newer'] as const;
const MAX_KEYS_PRINTED = 5;

const isPipeline = (value: unknown): value is Pipeline =>
  isRecord(value) && typeof value['verify'] === 'function' && typeof value['run'] === 'function';

function formatKey(key: RowSample['keys'][number]): string {
  const parts = Object.entries(key).map(([path, value]) => `${path} ${toJson(value)}`);
  return parts.length === 1 ? parts.join() : `(${parts.join(', ')})`;
}

function formatKeys({ count, keys }: RowSample): string {
  const shown = keys.slice(0, MAX_KEYS_PRINTED).map(formatKey);
  if (shown.length === 0) return `${pluralize(count, 'nested row')} without a root row`;
  const more = count > shown.length ? [`${formatCount(count - shown.length)} more`] : [];
  return [...shown, ...more].join(', ');
}

function describeTable(name: string, verdict: TableVerdict): string[] {
  const { repairs, repairObstacle, uncompared } = verdict;
  const lines = KINDS.filter((kind) => verdict[kind].count > 0).map((kind) => [`${kind}:`, formatKeys(verdict[kind])]);
  if (repairs) lines.unshift(['repaired:', formatKeys(repairs)]);
  if (repairObstacle) lines.push(['not repaired:', repairObstacle]);
  if (uncompared.length > 0) lines.push(['not in the source:', uncompared.join(', ')]);
  return section(name, alignRows(lines));
}

function conclude({ matches, tables, skipped }: VerifyReport, flags: VerifyFlags): string[] {
  const has = (kind: (typeof KINDS)[number]): boolean =>
    Object.values(tables).some((verdict) => verdict[kind].count > 0);
  const subject = Object.keys(skipped).length > 0 ? 'What was compared' : 'The destination';
  const lines = [matches ? `${subject} matches the source.` : 'The destination differs from the source.'];
  if (has('newer')) lines.push('Newer rows have changed since the last run, and the next run loads them.');
  if (!flags.repair && (has('missing') || has('different')))
    lines.push('To load the missing and different rows, add --repair.');
  if (has('extra')) lines.push(`A run or a repair takes extra rows away only under deletes: 'remove' or 'mark'.`);
  return lines;
}

function printReport(report: VerifyReport, flags: VerifyFlags): void {
  const tables = Object.entries(report.tables);
  const counts = tables.map(([name, verdict]) => [
    name,
    ...[verdict.rows, ...KINDS.map((kind) => verdict[kind].count)].map(formatCount),
  ]);
  const skipped = Object.entries(report.skipped).map(([name, reason]) => `${name}: ${reason}`);
  printLines(
    paragraphs(
      alignRows([['table', 'source rows', ...KINDS], ...counts], { header: true, right: [1, 2, 3, 4, 5] }),
      ...tables.map(([name, verdict]) => describeTable(name, verdict)),
      section('Not compared', skipped),
      conclude(report, flags),
    ),
  );
}

async function verifyModule(path: string, options: VerifyOptions): Promise<VerifyReport> {
  const noFileMessage =
    'There is no such file. Give a module that exports a pipeline and its source, and does not run it.';
  const pipeline = await importExport(path, isPipeline, 'pipeline', noFileMessage);
  const source = await importSource(path, noFileMessage);
  return pipeline.verify(source, options);
}

async function verify(target: string | undefined, flags: VerifyFlags): Promise<void> {
  const options = { resources: flags.only, repair: flags.repair };
  const isModule =
    target !== undefined &&
    flags.env === undefined &&
    (findConfigFile() === undefined || statSync(target, { throwIfNoEntry: false })?.isFile());
  const report = isModule
    ? await verifyModule(target, options)
    : await (await requireConfigured(target, flags.env)).verify(options);
  if (flags.json) printJson(report);
  else printReport(report, flags);
  if (!report.matches) process.exitCode = 1;
}

export function addVerify(program: Command): void {
  program
    .command('verify')
    .description('compare a source with its tables, value by value, and exit with 1 if they differ')
    .argument('[pipeline]', 'a pipeline of the config, or a file that exports a pipeline and its source')
    .addOption(envOption())
    .option('--only <resources...>', 'the resources to compare (default: all that have a key)')
    .option('--repair', 'load the missing and different rows again')
    .option('--json', 'print JSON')
    .action(verify);
}
