// A draft is a hidden table that a step will swap in, or whose parts it will add.
import { randomUUID } from 'node:crypto';
import { engineSql, NO_LAYOUT } from './layout.js';
import { changesShape, definitionsSql, type Plan } from './plan.js';
import { ALTER_SETTINGS, DEFINE_SETTINGS } from './settings.js';
import { namesSql } from './sql.js';
import type { Publication } from './steps.js';
import type { Workshop } from './workshop.js';

export interface Draft {
  readonly sql: string;
  readonly step: Publication;
  /** The columns that take values, the user's own among them. */
  readonly columns: readonly string[];
}

async function alter(shop: Workshop, table: string, { added, retyped }: Plan): Promise<void> {
  const changes = [
    ...retyped.map((column) => `MODIFY COLUMN ${definitionsSql([column])}`),
    ...added.map((column) => `ADD COLUMN ${definitionsSql([column])}`),
  ];
  if (changes.length > 0)
    await shop.run(`ALTER TABLE ${table} ${changes.join(', ')}`, { ...ALTER_SETTINGS, ...DEFINE_SETTINGS });
}

/**
 * Makes the draft, with the stored table's indexes, TTL, settings and further columns. It holds the stored rows only if
 * some are to go or the shape changes, and then as hard links to the same files where it can.
 */
export async function draftOf(shop: Workshop, plan: Plan, removesRows: boolean): Promise<Draft> {
  const { database } = shop;
  const { stored, keepsRows, layout, retyped } = plan;
  const [name, uuid] = [shop.newName('draft'), randomUUID()];
  const [sql, target] = [database.table(name), database.table(plan.table.name)];
  const create = (definition: string): Promise<void> =>
    shop.run(`CREATE TABLE ${sql} UUID '${uuid}' ${definition}`, DEFINE_SETTINGS);
  const action = !stored ? 'create' : keepsRows && !removesRows && !changesShape(plan) ? 'attach' : 'exchange';
  const held = stored?.columns.filter(({ isComputed }) => !isComputed).map((column) => column.name) ?? [];
  const copiesRows = keepsRows && action === 'exchange';

  if (!stored) {
    await create(`(${definitionsSql(plan.columns)}) ENGINE = ${engineSql(layout!)}`);
  } else if (
    layout ||
    stored.columns.some((column) => column.isKey && retyped.some((each) => each.name === column.name))
  ) {
    // A key's type cannot be altered, so the change is made in a table that has no keys.
    const pattern = await shop.scratch('pattern', `AS ${target} ENGINE = ${engineSql(NO_LAYOUT)}`);
    await alter(shop, pattern, plan);
    await create(`AS ${pattern} ENGINE = ${engineSql(layout ?? stored, stored)}`);
    if (copiesRows) await shop.fill(`${sql} (${namesSql(held)})`, `SELECT ${namesSql(held)} FROM ${target}`);
  } else {
    await create(`AS ${target}`);
    if (copiesRows) await shop.run(`ALTER TABLE ${sql} ATTACH PARTITION ALL FROM ${target}`);
    await alter(shop, sql, plan);
  }
  return {
    sql,
    columns: [...held, ...plan.added.map((column) => column.name)],
    step: { action, table: plan.table.name, draft: name, uuid },
  };
}

/** Marks the rows as deleted in the parts that hold any. A projection would go stale that way, so then those parts are rewritten. */
export function removeRows(shop: Workshop, { stored }: Plan, draft: Draft, condition: string): Promise<void> {
  return shop.run(
    stored?.hasProjections
      ? `ALTER TABLE ${draft.sql} DELETE WHERE ${condition}`
      : `DELETE FROM ${draft.sql} WHERE ${condition}`,
    ALTER_SETTINGS,
  );
}
