import type { Write } from '@millrace/core';
import type { Incoming } from './incoming.js';
import { match } from './matching.js';

/** Incoming rows replace, whole and with their children, the stored rows that they match. */
export async function merge(write: Write, incoming: Incoming): Promise<void> {
  const { dataset } = incoming;
  const [root, ...nested] = write.tables;
  const target = dataset.table(root!.name);
  const { skipped, isMatched, prevails } = await match(write, incoming, target);
  const replaced = `${target} AS stored WHERE ${isMatched} AND NOT ${prevails}`;
  if (nested.length > 0) {
    const ids = await incoming.keep(`SELECT _mr_id FROM ${replaced}`);
    for (const { name } of nested) await dataset.run(`DELETE FROM ${dataset.table(name)} WHERE _mr_root_id IN (FROM ${ids})`);
  }
  await dataset.run(`DELETE FROM ${replaced}`);
  const skipsAny = (await dataset.select(`FROM ${skipped} LIMIT 1`)).length > 0;
  for (const table of write.tables) await incoming.insert(table, skipsAny ? skipped : undefined);
}
