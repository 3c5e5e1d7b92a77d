import { PipelineError, pluralize, type LoadRecord } from '@millrace/core';
import type { PackageSummary, PipelineIdentity, ResourceStatus, StoredStatus } from '@millrace/engine';
import type { Command } from 'commander';
import { contentsOf, totalRows } from '../output/packages.js';
import { alignRows } from '../output/table.js';
import { indented, paragraphs, printJson, printLines, section, toJson } from '../output/text.js';
import { flagsOf, openTarget, wholeNumber, withTargetOptions, type TargetOptions } from '../target/options.js';

interface StatusOptions extends TargetOptions {
  loads: number;
  state?: boolean;
  json?: boolean;
}

/** A transformer keeps a value for each row of its parent, by that row's key. */
function cursorOf({
  cursor,
}: ResourceStatus): { path: string; direction: string; value?: unknown; valuesByParent?: object } | undefined {
  if (!cursor) return undefined;
  const { path, direction, values } = cursor;
  return Object.hasOwn(values, '')
    ? { path, direction, value: values[''] }
    : { path, direction, valuesByParent: values };
}

function resourceLines(resource: ResourceStatus, showsState: boolean | undefined): string[] {
  const { tables, quarantinedRows, state } = resource;
  const cursor = cursorOf(resource);
  const stateKeys = Object.keys(state).length;
  const facts: string[][] = [];
  if (cursor) {
    const reached = cursor.valuesByParent
      ? `for each of ${pluralize(Object.keys(cursor.valuesByParent).length, 'parent')}`
      : `at ${toJson(cursor.value)}`;
    facts.push(['cursor', `${cursor.path} ${reached}${cursor.direction === 'desc' ? ', moving down' : ''}`]);
  }
  if (stateKeys > 0)
    facts.push(['state', showsState ? toJson(state) : `${pluralize(stateKeys, 'key')}, shown by --state`]);
  for (const { name, rows } of tables) facts.push(['table', `${name} (${pluralize(rows, 'row')})`]);
  if (quarantinedRows > 0) facts.push(['bad', `${pluralize(quarantinedRows, 'row')} in _mr_quarantine`]);
  return [`${resource.source}.${resource.resource}`, ...indented(facts.length > 0 ? alignRows(facts) : ['no tables'])];
}

function loadLines(loads: readonly LoadRecord[]): string[] {
  const timeOf = (date: Date): string => date.toISOString().replace(/\.\d+/, '');
  return alignRows(
    loads.map((load) => [
      timeOf(load.committedAt),
      `${load.source}.${load.resource}`,
      totalRows(load.tables),
      load.loadId,
    ]),
    { right: [2] },
  );
}

function packageLines(summary: PackageSummary, flags: string): string[] {
  const { loadId, status, reason } = summary;
  const next = status === 'pending' ? ['The next run will finish it first.'] : [];
  const commands = [
    `Load it:    millrace retry ${loadId}${flags}`,
    `Delete it:  millrace drop --load ${loadId}${flags}`,
  ];
  return [
    [loadId, status, ...contentsOf(summary)].join('  ').trimEnd(),
    ...indented([...(reason?.split('\n') ?? []), ...next, ...commands]),
  ];
}

function printStatus(
  { name, destination, dataset }: PipelineIdentity,
  stored: StoredStatus | undefined,
  packages: readonly PackageSummary[],
  options: StatusOptions,
): void {
  const { resources = [], loads = [] } = stored ?? {};
  const waiting = packages.flatMap((each) =>
    packageLines(each, flagsOf({ destination: options.destination, workDir: options.workDir })),
  );
  printLines(
    paragraphs(
      [`Pipeline ${name} in ${destination}${dataset === undefined ? '' : `, dataset ${dataset}`}`],
      stored && resources.length === 0
        ? ['No resource has tables or state.']
        : section(
            'Resources',
            resources.flatMap((each) => resourceLines(each, options.state)),
          ),
      section('Recent loads', loadLines(loads)),
      waiting.length > 0 ? section('Pending and failed loads', waiting) : ['No load is pending or failed.'],
    ),
  );
}

async function status(options: StatusOptions): Promise<void> {
  const { manager } = await openTarget(options, { about: 'pipeline', impatient: true });
  const { name, destination, dataset } = manager.identity;
  const packages = await manager.packages();
  let failure: PipelineError | undefined;
  const stored = await manager.status(options.loads).catch((error: unknown) => {
    if (!(error instanceof PipelineError)) throw error;
    failure = error;
    return undefined;
  });
  if (options.json) {
    const resources = stored?.resources.map(({ state, ...rest }) => ({
      ...rest,
      cursor: cursorOf({ ...rest, state }),
      ...(options.state && { state }),
    }));
    const error = failure && { code: failure.code, message: failure.message };
    printJson({ pipeline: name, destination, dataset, resources, loads: stored?.loads, packages, error });
  } else printStatus(manager.identity, stored, packages, options);
  if (failure) throw failure;
}

export function addStatus(program: Command): void {
  const command = program
    .command('status')
    .description("show a pipeline's cursors, tables and recent loads, and those that are pending or failed")
    .option('--loads <count>', 'how many recent loads to list', wholeNumber, 10)
    .option('--state', "also print each resource's ctx.state, which may hold secrets")
    .option('--json', 'print the result as JSON');
  withTargetOptions(command).action(status);
}
