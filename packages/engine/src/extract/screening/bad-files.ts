// What a resource does about files that cannot be read, are empty, or are not of its table.
import { areSpellings, PipelineError, type FileQuarantine, type FileServices, type Schema } from '@millrace/core';
import type { Position } from '../../incremental/position.js';
import type { TablePlan } from '../../lineage/table-plan.js';
import { VALUE_KEY } from '../../normalize/schema/buffered-tables.js';
import type { BadRows } from './bad-rows.js';
import { createKeyedFilesCheck, UNRELATED_FILE_ADVICE } from './file-keys.js';

const MAX_LISTED_KEYS = 3;

/** Says what a table would lose for good if a file were left out. */
function describeLoss({ table, owner, rules }: Position): string | undefined {
  if (table.isSnapshot) return `its rows would vanish from "${table.name}", which each load replaces`;
  if ((owner.spec.options.deletes ?? 'keep') !== 'keep') return `its rows would count as deleted from "${table.name}"`;
  const hasCursor = owner.hasCursor && rules.isResumed;
  return hasCursor ? `the cursor of "${owner.name}" would pass its rows, and they would never load` : undefined;
}

/** `positions` are those of the tables that get the resource's rows. */
export function openFileQuarantine(
  { spec, parent }: TablePlan,
  positions: readonly Position[],
  badRows: BadRows,
): FileQuarantine | undefined {
  const { onBadFile, onBadRow } = spec.options;
  if (onBadFile !== 'quarantine') return undefined;
  const parentLoss = parent && `its row of "${parent.name}" may never come again`;
  const loss = positions.map(describeLoss).find((text) => text !== undefined) ?? parentLoss;
  return {
    keepsBadRows: onBadRow === 'quarantine',
    add(file, reason) {
      const replacing = positions.find(({ files }) => files.rewrittenFiles.has(file.url));
      const cause = loss ?? (replacing && `its earlier rows would vanish from "${replacing.table.name}"`);
      if (!cause) return badRows.quarantineFile(file, reason);
      throw new PipelineError('FILE_UNREADABLE', `${reason} "onBadFile" cannot leave this file out, since ${cause}.`);
    },
  };
}

/** Whether a table would lose the rows that it has of a file, if that file gave none. */
function losesRowsOf(url: string, { table, owner, files }: Position): boolean {
  const { deletes = 'keep' } = owner.spec.options;
  const replacesAllRead = table.isSnapshot || owner.isReplacedByParent || deletes !== 'keep';
  const replacesGroup = owner.hasGroups && Boolean(files.get(url)?.size);
  return replacesAllRead || replacesGroup || files.rewrittenFiles.has(url);
}

/** Makes the check of `FileServices.checkEmptyFile`. A failed export leaves such a file. */
export function createEmptyFileCheck(positions: readonly Position[]): FileServices['checkEmptyFile'] {
  return (file, listedUrl) => {
    const loser = positions.find((position) => losesRowsOf(listedUrl, position));
    if (!loser) return;
    throw new PipelineError(
      'FILE_UNREADABLE',
      `${file} is empty, as after a failed export, and any rows that it had would vanish from "${loser.table.name}". ` +
        "Export it again. If an empty file means that there are no rows, give the reader emptyFiles: 'noRows'.",
    );
  };
}

/** Makes the check of `FileServices.checkKeys`, for the schema of a table that has rows of the resource. */
export function createKeyCheck(schema: Schema | undefined, notes: Map<string, string>): FileServices['checkKeys'] {
  const [root] = schema?.tables ?? [];
  const stored = root?.keys.flatMap(({ spellings }) => spellings) ?? [];
  const exact = new Set(stored);
  // A table of plain values, or of objects that are keyed by data, has no keys of the files.
  const isCheckable = stored.length > 0 && !(exact.has(VALUE_KEY) && stored.length <= 2);
  if (!isCheckable) return createKeyedFilesCheck(notes, exact);
  return (file, keys) => {
    let hasKeys = false;
    for (const key of keys) {
      if (exact.has(key) || stored.some((other) => areSpellings(other, key))) return;
      hasKeys = true;
    }
    if (!hasKeys) return;
    const examples = stored.slice(0, MAX_LISTED_KEYS).map((key) => JSON.stringify(key));
    throw new PipelineError(
      'FILE_UNREADABLE',
      `${file} has none of the columns of "${root?.name}", such as ${examples.join(', ')}. ${UNRELATED_FILE_ADVICE}`,
    );
  };
}
