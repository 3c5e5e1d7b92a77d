import { pluralize } from '@millrace/core';
import type { PipelineIdentity } from '@millrace/engine';
import type { DropPlan, DropRequest } from '@millrace/engine/manage';
import type { Command } from 'commander';
import { confirmDeletion } from '../confirm.js';
import { usageError } from '../errors.js';
import { printJson } from '../output/json.js';
import { describeContents, describePipeline } from '../output/packages.js';
import { alignRows } from '../output/table.js';
import { indented, paragraphs, printLines, section } from '../output/text.js';
import { openPipeline } from '../target/open.js';
import { withTargetOptions, type TargetOptions } from '../target/options.js';
import { importUnits, loadConfiguredUnits } from '../target/source.js';

interface DropOptions extends TargetOptions {
  column?: string[];
  load?: string[];
  failed?: boolean;
  all?: boolean;
  source?: string | false;
  yes?: boolean;
  json?: boolean;
}

async function parseRequest(
  resources: readonly string[],
  { column, load, failed, all, source }: DropOptions,
): Promise<DropRequest> {
  const choices = [resources.length > 0 || column, load, failed, all].filter(Boolean);
  if (choices.length !== 1) {
    throw usageError(
      'Say what to drop, with one of: the names of resources, --column TABLE.COLUMN, --load ID, --failed or --all.',
    );
  }
  if (column) return { columns: column, within: resources };
  if (load || failed) return { loadIds: load ?? [] };
  return { resources: all ? 'all' : resources, units: await importUnits(source || undefined) };
}

const isEmpty = ({ tables, resources, packages, columnDrops, servers = [] }: DropPlan): boolean =>
  tables.length + resources.length + packages.length + servers.length === 0 && !columnDrops;

function listColumns({ columnDrops = [] }: DropPlan): { table: string; column: string }[] {
  const tables = columnDrops.flatMap((each) => each.tables);
  return tables.flatMap(({ name, columns }) => columns.map((column) => ({ table: name, column })));
}

/** Says what stays on the sources' servers, and how to remove it. */
function warnOfServers({ servers = [] }: DropPlan): string[] {
  return servers.flatMap(({ left }) =>
    left.map(({ description, removal, isGiven }) => {
      const cause = isGiven ? 'since you named it' : 'since no --source gives its server';
      return `This leaves ${description}, ${cause}. To remove it, run there: ${removal}`;
    }),
  );
}

function listServerObjects({ servers = [] }: DropPlan): string[] {
  return servers.flatMap(({ source, resource, isReleased, removed, left }) => {
    const isUnlisted = isReleased && removed.length + left.length === 0;
    return isUnlisted
      ? `whatever Millrace has made for ${source}.${resource}`
      : removed.map(({ description }) => description);
  });
}

function listWarnings(plan: DropPlan, identity: PipelineIdentity): string[] {
  const { sharers, warnings } = plan;
  const sharingWarnings = sharers.map(({ pipeline, source, resource, tables, remembers }) => {
    const owner = pipeline === identity.name ? '' : ` of the pipeline ${pipeline}`;
    const loss = `${source}.${resource}${owner} also writes ${tables.join(', ')}. Its rows there go too`;
    return remembers ? `${loss}, and it will start from the beginning.` : `${loss}.`;
  });
  return [...sharingWarnings, ...warnings, ...warnOfServers(plan)];
}

function planLines(verb: string, plan: DropPlan, identity: PipelineIdentity): string[] {
  const tables = plan.tables.map((table) => [table.name, pluralize(table.rows, 'row')]);
  const resources = plan.resources.map(({ source, resource }) => `${source}.${resource}`);
  const packages = plan.packages.map((summary) => [summary.loadId, summary.status, ...describeContents(summary)]);
  const columns = listColumns(plan).map(({ table, column }) => `${table}.${column}`);
  const items = [
    ...section('Columns', columns),
    ...section('Tables', alignRows(tables, { right: [1] })),
    ...section('Cursors and state', resources),
    ...section("On the source's server", listServerObjects(plan)),
    ...section('Pending and failed loads', alignRows(packages, { right: [3] })),
  ];
  const title = `${verb} from the pipeline ${describePipeline(identity)}:`;
  const warnings = listWarnings(plan, identity).map((warning) => `warning: ${warning}`);
  return paragraphs([title, ...indented(items)], warnings);
}

function printOutcome(plan: DropPlan, identity: PipelineIdentity, { json, yes }: DropOptions): void {
  const { tables, resources, packages } = plan;
  const columns = plan.columnDrops && { columns: listColumns(plan) };
  const servers = plan.servers?.length ? { servers: plan.servers } : {};
  const warnings = listWarnings(plan, identity);
  if (json) printJson({ pipeline: identity.name, tables, ...columns, resources, ...servers, packages, warnings });
  else if (isEmpty(plan)) printLines(['There is nothing to delete.']);
  // A user who was asked has seen the plan already.
  else printLines(yes ? planLines('Deleted', plan, identity) : ['Deleted.']);
}

async function drop(resources: string[], options: DropOptions): Promise<void> {
  let request = await parseRequest(resources, options);
  const manager = await openPipeline(options, { about: 'pipeline', loadIds: options.load });
  let plan = await manager.planDrop(request);
  // The config's source is made only if its server keeps something, since that takes its secrets.
  if ('resources' in request && options.source === undefined && plan.servers?.length) {
    request = { ...request, units: (await loadConfiguredUnits(manager.identity.name, options)) ?? [] };
    plan = await manager.planDrop(request);
  }
  if (!isEmpty(plan)) {
    if (!options.yes) await confirmDeletion(planLines('This deletes', plan, manager.identity));
    const confirmedPlan = options.yes ? undefined : plan;
    plan = await manager.drop(request, confirmedPlan);
  }
  printOutcome(plan, manager.identity, options);
}

export function addDrop(program: Command): void {
  const command = program
    .command('drop')
    .description(
      "delete resources' tables and state, columns, or loads that have not committed; says what, and asks first",
    )
    .argument('[resource...]', 'resources to delete, each as name or source.name')
    .option('--column <name...>', 'delete only these columns, each as table.column, or by name after its resource')
    .option('--load <id...>', 'delete these pending or failed loads, and undo what an unfinished one has changed')
    .option('--failed', 'delete every failed load')
    .option('--all', "delete all of the pipeline's tables, state and uncommitted loads")
    .option('--source <module>', "the file that exports the source, to remove a change log's slot from its server")
    .option('--no-source', 'leave that slot, although the config has the source')
    .option('-y, --yes', 'do not ask')
    .option('--json', 'print what was deleted as JSON');
  withTargetOptions(command).action(drop);
}
