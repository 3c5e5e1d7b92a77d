// The files that hold a tenant's orders, and the ways in which they change.
import { mkdirSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { toFileText } from './formats.mjs';
import { addOrder, FIRST_DAY, reviseOrder } from './orders.mjs';

export const dataFolder = (folder, tenant) => join(folder, 'data', tenant.name);

/** Writes a file with a modified time that no earlier version had, however fast the test runs. */
export function writeOrders(folder, code, tenant, name, orders) {
  const path = join(dataFolder(folder, tenant), `${name}.${code.format}`);
  mkdirSync(dataFolder(folder, tenant), { recursive: true });
  writeFileSync(path, toFileText(code, tenant, orders));
  tenant.writeCount = (tenant.writeCount ?? 0) + 1;
  const modifiedAt = new Date(FIRST_DAY + tenant.writeCount * 1000);
  utimesSync(path, modifiedAt, modifiedAt);
}

const ordersIn = (tenant, file) => tenant.orders.filter((order) => order.file === file.name);

const save = (folder, code, tenant, file) => writeOrders(folder, code, tenant, file.name, ordersIn(tenant, file));

function grow(random, code, tenant, file) {
  const added = Array.from({ length: random.between(1, 2) }, () => addOrder(random, code, tenant, { file: file.name }));
  return added.join(' and ');
}

export function addFile(random, folder, code, tenant) {
  const isFilteredOut = code.files.isFiltered && tenant.files.length > 0 && random.chance(0.6);
  // The letter makes some new files sort before old ones.
  const file = { name: `${random.pick(['a', 'm', 'z'])}${tenant.files.length}`, isFilteredOut };
  tenant.files.push(file);
  const added = grow(random, code, tenant, file);
  save(folder, code, tenant, file);
  return `add the file ${file.name}${isFilteredOut ? ', which the filter leaves out,' : ''} with ${added}`;
}

function rewrite(random, code, tenant, file) {
  const orders = ordersIn(tenant, file);
  const remove = (removed) => (tenant.orders = tenant.orders.filter((order) => !removed.includes(order)));
  tenant.hasRewrittenFile = true;

  // Under onChange 'append' the old rows stay. Only new orders are written, so any repeat in the table is a fault.
  if (code.files.onChange === 'append' || orders.length === 0) {
    remove(orders);
    return `only ${grow(random, code, tenant, file)}`;
  }
  if (code.removesRows && random.chance(0.5)) {
    const removed = random.chance(0.5) ? orders : orders.slice(0, 1);
    remove(removed);
    return removed.length === orders.length ? 'no rows' : `order ${removed[0].id} left out`;
  }
  return reviseOrder(random, code, tenant, random.pick(orders));
}

export function changeFiles(random, allows, folder, code, tenant) {
  const filteredOut = tenant.files.find((file) => file.isFilteredOut);
  const change = random.weighted({
    add: 3,
    touch: allows('touchedFiles') && 2,
    grow: allows('grownFiles') && 3,
    rewrite: allows('rewrittenFiles') && 2,
    letThrough: filteredOut && 3,
  });
  if (change === 'add') return addFile(random, folder, code, tenant);
  if (change === 'letThrough') {
    filteredOut.isFilteredOut = false;
    return `let the file ${filteredOut.name} through the filter`;
  }

  const file = random.pick(tenant.files);
  let description = `${change} the file ${file.name}`;
  if (change === 'grow') description += ` by ${grow(random, code, tenant, file)}`;
  if (change === 'rewrite') description += ` with ${rewrite(random, code, tenant, file)}`;
  save(folder, code, tenant, file);
  return description;
}
