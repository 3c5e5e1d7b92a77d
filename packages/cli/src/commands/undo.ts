import { pluralize } from '@millrace/core';
import type { PipelineIdentity } from '@millrace/engine';
import type { UndoPlan } from '@millrace/engine/manage';
import type { Command } from 'commander';
import { confirmUndo } from '../confirm.js';
import { printJson } from '../output/json.js';
import { describePipeline } from '../output/packages.js';
import { alignRows } from '../output/table.js';
import { indented, paragraphs, printLines, section } from '../output/text.js';
import { openPipeline } from '../target/open.js';
import { withTargetOptions, type TargetOptions } from '../target/options.js';

interface UndoOptions extends TargetOptions {
  yes?: boolean;
  json?: boolean;
}

function describeRestored({ source, resource, startsAnew, cursor }: UndoPlan['restored'][number]): string[] {
  const name = `${source}.${resource}`;
  if (startsAnew) return [name, 'back to the beginning'];
  return [name, cursor ? `back to ${cursor.path} = ${String(cursor.value)}` : 'back to before the load'];
}

/** Says how the load's data comes again. */
function nextStepLines({ isLatest, restored, repairs, quarantinedRows }: UndoPlan): string[] {
  const lines = restored.length > 0 ? ['The next run loads this data again.'] : [];
  if (repairs.length > 0) {
    const cause = isLatest ? 'The load did not move the cursor' : 'Other loads have followed this one';
    lines.push(`${cause}, so the cursor, remembered files and state stay. To load this data again, run:`);
    lines.push(...indented(repairs.map(({ command }) => command)));
  }
  if (quarantinedRows === 0) return lines;
  if (repairs.some(({ command }) => command.includes(' --from ')))
    lines.push("That range covers the load's good rows. Widen it if its bad rows may lie outside.");
  if (!isLatest) lines.push("Its bad files, and its transformers' bad rows, are not quarantined again.");
  return lines;
}

function planLines(verb: string, plan: UndoPlan, identity: PipelineIdentity): string[] {
  const listTables = (isRolledBack: boolean): string[][] =>
    plan.tables
      .filter((table) => table.isRolledBack === isRolledBack)
      .map(({ name, rows }) => [name, pluralize(rows, 'row')]);
  const deleted = listTables(false);
  if (plan.quarantinedRows > 0) deleted.push(['_mr_quarantine', pluralize(plan.quarantinedRows, 'row')]);
  const items = [
    ...section('Deleted rows', alignRows(deleted, { right: [1] })),
    ...section("Tables rolled back, with the load's rows in each", alignRows(listTables(true), { right: [1] })),
    ...section('Cursors, remembered files and state', alignRows(plan.restored.map(describeRestored))),
    ...section('Freed idempotency keys', plan.idempotencyKeys),
  ];
  const title = `${verb} load ${plan.loadId} of the pipeline ${describePipeline(identity)}:`;
  return paragraphs(
    [title, ...indented(items)],
    ['Tables and columns that the load made stay, with their types.', ...nextStepLines(plan)],
  );
}

async function undo(loadId: string, options: UndoOptions): Promise<void> {
  const manager = await openPipeline(options, { about: 'pipeline', committedLoadId: loadId });
  const { identity } = manager;
  let agreed: UndoPlan | undefined;
  if (!options.yes) {
    agreed = await manager.planUndo(loadId);
    await confirmUndo(planLines('This undoes', agreed, identity));
  }
  const plan = await manager.undo(loadId, agreed);
  if (options.json) printJson({ pipeline: identity.name, ...plan });
  // A user who was asked has seen the plan already.
  else printLines(agreed ? ['Undone.'] : planLines('Undid', plan, identity));
}

export function addUndo(program: Command): void {
  const command = program
    .command('undo')
    .description('take back a load that has committed; says what it will do, and asks first')
    .argument('<load-id>', 'the load, as "millrace status" lists it')
    .option('-y, --yes', 'do not ask')
    .option('--json', 'print what was undone as JSON');
  withTargetOptions(command).action(undo);
}
