import { parseDuration, PipelineError, pluralize, type ChangeLag, type LoadRecord } from '@millrace/core';
import type { PipelineIdentity } from '@millrace/engine';
import type { LogLag, PackageSummary, PipelineManager, ResourceStatus, StoredStatus } from '@millrace/engine/manage';
import { InvalidArgumentError, type Command } from 'commander';
import { usageError } from '../errors.js';
import { listProblems, runLines } from '../output/health.js';
import { printJson, toJson } from '../output/json.js';
import { describeContents, describePipeline, formatTotalRows } from '../output/packages.js';
import { alignRows } from '../output/table.js';
import { indented, paragraphs, printLines, section } from '../output/text.js';
import { openPipeline } from '../target/open.js';
import {
  formatFlags,
  parseNonEmpty,
  parseWholeNumber,
  withTargetOptions,
  type TargetOptions,
} from '../target/options.js';
import { importUnits, loadConfiguredUnits } from '../target/source.js';
import { formatDuration, formatInstant, formatSize } from '../trace/format.js';

interface StatusOptions extends TargetOptions {
  loads: number;
  /** In milliseconds. */
  maxAge?: number;
  state?: boolean;
  /** A module, or `true` for the config's source. */
  source?: string | true;
  json?: boolean;
}

interface DescribedCursor {
  readonly path: string;
  readonly direction: string;
  readonly value?: unknown;
  /** A transformer keeps a value for each row of its parent, under that row's key. */
  readonly valuesByParent?: object;
}

function describeCursor(cursor: ResourceStatus['cursor']): DescribedCursor | undefined {
  if (!cursor) return undefined;
  const { path, direction, values } = cursor;
  return Object.hasOwn(values, '')
    ? { path, direction, value: values[''] }
    : { path, direction, valuesByParent: values };
}

/** A resource, with what its change log has answered if it was asked. */
type ShownResource = ResourceStatus & Pick<LogLag, 'lag' | 'error'>;

interface ShownStatus extends StoredStatus {
  readonly resources: readonly ShownResource[];
}

function describeLag({ bytes, seconds, keptBytes }: ChangeLag): string {
  const parts: string[] = [];
  if (seconds !== undefined) parts.push(`${formatDuration(seconds)} behind`);
  if (bytes !== undefined) parts.push(`${formatSize(bytes)} of log to read`);
  if (keptBytes !== undefined) parts.push(`${formatSize(keptBytes)} kept on the server`);
  return parts.join(', ') || 'unknown';
}

function logFacts({ held = [], lag, error }: ShownResource): string[][] {
  const facts = held.map(({ description }) => ['holds', description]);
  if (lag) facts.push(['lag', describeLag(lag)]);
  else if (error) facts.push(['lag', 'unknown']);
  else if (held.length > 0) facts.push(['lag', 'shown by --source']);
  return facts;
}

async function addLags(stored: StoredStatus, manager: PipelineManager, options: StatusOptions): Promise<ShownStatus> {
  const { source: path } = options;
  if (path === undefined) return stored;
  const units = path === true ? await loadConfiguredUnits(manager.identity.name, options) : await importUnits(path);
  if (!units) throw usageError('No config has this pipeline. Give --source a module that exports its source.');
  const lags = await manager.lags(units);
  if (lags.length === 0)
    throw usageError('The module that --source names has no change log that this pipeline has read.');
  const findLag = ({ source, resource }: ResourceStatus): LogLag | undefined =>
    lags.find((lag) => lag.source === source && lag.resource === resource);
  return { ...stored, resources: stored.resources.map((resource) => ({ ...resource, ...findLag(resource) })) };
}

function resourceLines(resource: ShownResource, showsState: boolean | undefined): string[] {
  const { tables, quarantinedRows, state } = resource;
  const cursor = describeCursor(resource.cursor);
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
  facts.push(...logFacts(resource));
  for (const { name, rows } of tables) facts.push(['table', `${name} (${pluralize(rows, 'row')})`]);
  if (quarantinedRows > 0) facts.push(['bad', `${pluralize(quarantinedRows, 'row')} in _mr_quarantine`]);
  return [`${resource.source}.${resource.resource}`, ...indented(facts.length > 0 ? alignRows(facts) : ['no tables'])];
}

function loadLines(loads: readonly LoadRecord[]): string[] {
  const rows = loads.map((load) => [
    formatInstant(load.committedAt.toISOString()),
    `${load.source}.${load.resource}`,
    formatTotalRows(load.tables),
    load.loadId,
  ]);
  return alignRows(rows, { right: [2] });
}

function packageLines(summary: PackageSummary, flags: string): string[] {
  const { loadId, status, reason } = summary;
  const heading = [loadId, status, ...describeContents(summary)].join('  ').trimEnd();
  if (status === 'unfinished') {
    const situation = 'It is recorded in the destination, and holds its tables. The next run will try to finish it.';
    return [heading, ...indented([situation, `Give it up:  millrace drop --load ${loadId}${flags}`])];
  }
  const next = status === 'pending' ? ['The next run will finish it first.'] : [];
  const commands = [
    `Load it:    millrace retry ${loadId}${flags}`,
    `Delete it:  millrace drop --load ${loadId}${flags}`,
  ];
  return [heading, ...indented([...(reason?.split('\n') ?? []), ...next, ...commands])];
}

function printStatus(
  identity: PipelineIdentity,
  stored: ShownStatus | undefined,
  packages: readonly PackageSummary[],
  options: StatusOptions,
): void {
  const { resources = [], loads = [], runs = [] } = stored ?? {};
  const flags = formatFlags({ env: options.env, destination: options.destination, workDir: options.workDir });
  const packageDetails = packages.flatMap((summary) => packageLines(summary, flags));
  const resourceDetails = resources.flatMap((resource) => resourceLines(resource, options.state));
  printLines(
    paragraphs(
      [`Pipeline ${describePipeline(identity)}`],
      stored && resources.length === 0 ? ['No resource has tables or state.'] : section('Resources', resourceDetails),
      section('Recent runs', runLines(runs.slice(0, options.loads))),
      section('Recent loads', loadLines(loads)),
      packages.length > 0 ? section('Pending and failed loads', packageDetails) : ['No load is pending or failed.'],
    ),
  );
}

async function status(options: StatusOptions): Promise<void> {
  const manager = await openPipeline(options, { about: 'pipeline', failFast: true });
  const { name, destination, dataset } = manager.identity;
  const localPackages = await manager.packages();
  // The local packages are shown even when the destination cannot be read.
  let failure: PipelineError | undefined;
  const found = await manager.status(options.loads).catch((error: unknown) => {
    if (!(error instanceof PipelineError)) throw error;
    failure = error;
    return undefined;
  });
  const stored = found && (await addLags(found, manager, options));
  const { withUnfinished } = await import('@millrace/engine/manage');
  const packages = withUnfinished(localPackages, stored?.unfinished ?? []);
  const problems = stored && options.maxAge !== undefined ? listProblems(stored, options.maxAge) : undefined;
  if (options.json) {
    const resources = stored?.resources.map(({ state, ...rest }) => ({
      ...rest,
      cursor: describeCursor(rest.cursor),
      ...(options.state && { state }),
    }));
    const error = failure && { code: failure.code, message: failure.message };
    const history = { runs: stored?.runs.slice(0, options.loads), loads: stored?.loads };
    printJson({
      pipeline: name,
      destination,
      dataset,
      resources,
      ...history,
      packages,
      error,
      ...(problems && { problems }),
    });
  } else printStatus(manager.identity, stored, packages, options);
  if (failure) throw failure;
  const logError = stored?.resources.find(({ error }) => error)?.error;
  if (logError) throw new PipelineError(logError.code, logError.message);
  if (problems?.length) throw new Error(`The pipeline ${name} needs attention. ${problems.join(' ')}`);
}

function parseMaxAge(text: string): number {
  const ms = parseDuration(text);
  if (ms === undefined) throw new InvalidArgumentError('Give a duration, such as 2h.');
  return ms;
}

export function addStatus(program: Command): void {
  const command = program
    .command('status')
    .description("show a pipeline's cursors, tables, recent runs and loads, and the loads that are pending or failed")
    .argument('[pipeline]', 'the same as --pipeline', parseNonEmpty)
    .option('--loads <count>', 'how many recent loads and runs to list', parseWholeNumber, 10)
    .option(
      '--max-age <duration>',
      'exit with 1 if the last run failed, or nothing has loaded for this long',
      parseMaxAge,
    )
    .option('--state', "also print each resource's ctx.state, which may hold secrets")
    .option('--source [module]', "ask the config's source, or this module's, how far behind its change log is")
    .option('--json', 'print the result as JSON');
  withTargetOptions(command).action((pipeline: string | undefined, options: StatusOptions) =>
    status({ pipeline, ...options }),
  );
}
