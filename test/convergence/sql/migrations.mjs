// Random DDL. Between two runs a column changes at most once, since a change that is undone leaves nothing to see.
import { deleteRows, execute, newColumn, noteType, pickType } from './rows.mjs';
import { TYPES } from './types.mjs';

const alter = (world, ...clauses) => execute(world, `ALTER TABLE t ${clauses.join(', ')}`);

const listUntouched = (world, ...roles) =>
  world.columns.filter((column) => roles.includes(column.role) && !world.touched.has(column));

/** Picks a column to change, and notes what that does to the key and the cursor. */
function touch(world, roles, isLossy = true) {
  const candidates = listUntouched(world, ...roles);
  if (candidates.length === 0) return undefined;
  const column = world.random.pick(candidates);
  world.touched.add(column);
  if (column.role === 'key' && isLossy) world.hasLostKey ||= world.keysSinceRun.has(column);
  if (column.role === 'cursor') world.hasChangedCursor = true;
  return column;
}

/** Gives a name that an earlier column had, at times. Without ids, a rename takes only one that a run has seen go. */
function chooseName(world, isNewColumn = false) {
  const { random, database, typesByName, columns, namesSinceRun } = world;
  const isFree = (name) => !columns.some((column) => column.name === name);
  const names = [...typesByName.keys()].filter((name) => name.startsWith('c') && !name.startsWith('changed'));
  const usable = names.filter(
    (name) => isFree(name) && (database.hasColumnIds || isNewColumn || !namesSinceRun.has(name)),
  );
  const name = usable.length > 0 && random.chance(0.3) ? random.pick(usable) : `c${++world.columnCount}`;
  namesSinceRun.add(name);
  return name;
}

async function addColumn(world) {
  const { random, database } = world;
  const { name, type } = newColumn(world, 'data', pickType(world), chooseName(world, true));
  const filling = random.weighted({ none: 1, default: type !== 'json' && 2, update: 1 });
  const defaultSql = filling === 'default' ? ` DEFAULT ${TYPES[type].literal(random)}` : '';
  await alter(world, `ADD ${name} ${database.spell(type)}${defaultSql}`);
  if (filling === 'update') await execute(world, `UPDATE t SET ${name} = ${TYPES[type].literal(random)}`);
}

async function dropColumn(world) {
  const column = touch(world, ['data']);
  if (!column) return;
  world.columns = world.columns.filter((other) => other !== column);
  await alter(world, `DROP ${column.name}`);
}

async function rename(world, column, name) {
  await alter(world, `RENAME COLUMN ${column.name} TO ${name}`);
  column.name = name;
  noteType(world, column);
}

async function renameColumn(world) {
  const column = touch(world, [world.random.weighted({ data: 6, key: 1, cursor: 1 })]);
  if (!column) return;
  await rename(world, column, column.role === 'data' ? chooseName(world) : `${column.name}_x`);
}

async function swapNames(world) {
  if (listUntouched(world, 'data').length < 2) return;
  const [first, second] = [touch(world, ['data']), touch(world, ['data'])];
  const names = [first.name, second.name];
  await alter(world, `RENAME COLUMN ${first.name} TO spare`);
  first.name = 'spare';
  await rename(world, second, names[0]);
  await rename(world, first, names[1]);
}

async function retype(world, column, type) {
  await alter(world, world.database.retype(column.name, type));
  column.type = type;
  noteType(world, column);
}

async function retypeData(world) {
  const column = touch(world, ['data']);
  if (!column) return;
  const { widens, narrows } = TYPES[column.type];
  const choices = narrows.length > 0 && world.random.chance(0.15) ? narrows : widens;
  const type = world.random.pick(choices.filter((other) => other !== column.type));
  // PostgreSQL refuses a number that does not fit, and a default that does not cast.
  if (type === 'money') return;
  if (world.database.hasColumnIds) await alter(world, `ALTER ${column.name} DROP DEFAULT`);
  await retype(world, column, type);
}

async function retypeKeyOrCursor(world) {
  const column = touch(world, [world.random.pick(['key', 'cursor'])], false);
  if (!column) return;
  const choices = { int: ['bigint', 'wideMoney'], datetime: ['instant'], instant: ['datetime'] }[column.type] ?? [];
  if (column.role === 'key' && column.type === 'int') choices.push('text');
  if (choices.length > 0) await retype(world, column, world.random.pick(choices));
}

async function setKey(world, key) {
  const clauses = world.key.length > 0 ? [world.database.dropKey] : [];
  if (key.length > 0) clauses.push(`ADD PRIMARY KEY (${key.map(({ name }) => name).join(', ')})`);
  await alter(world, ...clauses);
  // Rows that loaded without a key have no old one to be found by.
  world.hasLostKey ||= world.key.length === 0 || key.length === 0;
  world.key = key;
  for (const column of key) world.keysSinceRun.add(column);
}

async function addKeyColumn(world) {
  const column = newColumn(world, 'key', 'int', `k${++world.columnCount}`);
  await alter(world, `ADD ${column.name} ${world.database.spell('int')}`);
  await execute(world, `UPDATE t SET ${column.name} = tag`);
  return column;
}

async function changeKey(world) {
  const { random, key } = world;
  const change = random.weighted({
    gain: key.length === 1 && 3,
    lose: key.length > 1 && 4,
    move: 2,
    moveAndDrop: key.length === 1 && 1,
    remove: key.length > 0 && 1,
  });
  if (change === 'gain') return setKey(world, [...key, await addKeyColumn(world)]);
  // A key of one column holds again only once the rows that share it are gone.
  await deleteRows(world, [...world.siblings]);
  if (change === 'lose') return setKey(world, key.slice(0, 1));
  if (change === 'remove') return setKey(world, []);
  await setKey(world, [await addKeyColumn(world)]);
  if (change === 'move') return undefined;
  world.hasLostKey = true;
  world.columns = world.columns.filter((column) => column !== key[0]);
  return alter(world, `DROP ${key[0].name}`);
}

const MIGRATIONS = { addColumn, dropColumn, renameColumn, swapNames, retypeData, retypeKeyOrCursor, changeKey };
const WEIGHTS = {
  addColumn: 4,
  dropColumn: 2,
  renameColumn: 3,
  swapNames: 1,
  retypeData: 5,
  retypeKeyOrCursor: 2,
  changeKey: 3,
};

export const migrate = (world) => MIGRATIONS[world.random.weighted(WEIGHTS)](world);

/** Call it once a run has seen the table as it is. */
export function forgetMigrations(world) {
  world.touched.clear();
  world.namesSinceRun = new Set(world.columns.map(({ name }) => name));
  world.keysSinceRun = new Set(world.key);
  world.hasLostKey = false;
  world.hasChangedCursor = false;
}
