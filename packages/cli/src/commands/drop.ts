import { PipelineError, pluralize } from '@millrace/core';
import type { DropPlan, DropRequest } from '@millrace/engine';
import type { Command } from 'commander';
import { canAsk, confirm } from '../confirm.js';
import { contentsOf } from '../output/packages.js';
import { alignRows } from '../output/table.js';
import { indented, paragraphs, printable, printJson, printLines, section } from '../output/text.js';
import type { Target } from '../target/find.js';
import { openTarget, withTargetOptions, type TargetOptions } from '../target/options.js';

interface DropOptions extends TargetOptions {
  load?: string[];
  failed?: boolean;
  all?: boolean;
  yes?: boolean;
  json?: boolean;
}

function requestOf(resources: readonly string[], { load, failed, all }: DropOptions): DropRequest {
  if ([resources.length > 0, load, failed, all].filter(Boolean).length !== 1) {
    throw new PipelineError(
      'INVALID_OPTION',
      'Say what to drop, with one of: the names of resources, --load ID, --failed or --all.',
    );
  }
  return load || failed ? { loadIds: load ?? [] } : { resources: all ? 'all' : resources };
}

const isEmpty = ({ tables, resources, packages }: DropPlan): boolean =>
  tables.length + resources.length + packages.length === 0;

function warningsOf({ sharers, warnings }: DropPlan, { manager }: Target): string[] {
  const shared = sharers.map(({ pipeline, source, resource, tables, remembers }) => {
    const name = `${source}.${resource}`;
    const isOwn = pipeline === manager.identity.name;
    const loss = `${name}${isOwn ? '' : ` of the pipeline ${pipeline}`} also writes ${tables.join(', ')}. Its rows there go too`;
    if (!remembers) return `${loss}.`;
    return `${loss}, and it will start from the beginning.`;
  });
  return [...shared, ...warnings];
}

function planLines(verb: string, plan: DropPlan, target: Target): string[] {
  const { name, destination, dataset } = target.manager.identity;
  const items = [
    ...section(
      'Tables',
      alignRows(
        plan.tables.map((table) => [table.name, pluralize(table.rows, 'row')]),
        { right: [1] },
      ),
    ),
    ...section(
      'Cursors and state',
      plan.resources.map(({ source, resource }) => `${source}.${resource}`),
    ),
    ...section(
      'Pending and failed loads',
      alignRows(
        plan.packages.map((each) => [each.loadId, each.status, ...contentsOf(each)]),
        { right: [3] },
      ),
    ),
  ];
  const title = `${verb} from the pipeline ${name} in ${destination}${dataset === undefined ? '' : `, dataset ${dataset}`}:`;
  return paragraphs(
    [title, ...indented(items)],
    warningsOf(plan, target).map((warning) => `warning: ${warning}`),
  );
}

async function askAbout(plan: DropPlan, target: Target): Promise<void> {
  console.error(`${planLines('This deletes', plan, target).map(printable).join('\n')}\n`);
  if (!canAsk())
    throw new PipelineError(
      'INVALID_OPTION',
      'Nothing was deleted, since there is no terminal to ask on. Add --yes to delete without a question.',
    );
  if (!(await confirm('Delete for good?'))) throw new PipelineError('ABORTED', 'Nothing was deleted.');
}

async function drop(resources: string[], options: DropOptions): Promise<void> {
  const request = requestOf(resources, options);
  const target = await openTarget(options, { about: 'pipeline', loadIds: options.load });
  const { manager } = target;
  let plan = await manager.planDrop(request);
  if (!isEmpty(plan)) {
    if (!options.yes) await askAbout(plan, target);
    plan = await manager.drop(request, options.yes ? undefined : plan);
  }
  const { tables, resources: forgotten, packages } = plan;
  if (options.json)
    return printJson({
      pipeline: manager.identity.name,
      tables,
      resources: forgotten,
      packages,
      warnings: warningsOf(plan, target),
    });
  printLines(
    isEmpty(plan) ? ['There is nothing to delete.'] : options.yes ? planLines('Deleted', plan, target) : ['Deleted.'],
  );
}

export function addDrop(program: Command): void {
  const command = program
    .command('drop')
    .description("delete resources' tables and state, or loads that have not committed; says what, and asks first")
    .argument('[resource...]', 'resources to delete, each as name or source.name')
    .option('--load <id...>', 'delete these pending or failed loads')
    .option('--failed', 'delete every failed load')
    .option('--all', "delete all of the pipeline's tables, state and uncommitted loads")
    .option('-y, --yes', 'do not ask')
    .option('--json', 'print what was deleted as JSON');
  withTargetOptions(command).action(drop);
}
