// Narrows and sorts a query for a resource's cursor. The engine still checks every row, so a condition may let too many
// documents through, but never too few. MongoDB compares only values of one kind. So each condition says what to leave
// out, and a value that is missing or of another kind passes, for the engine to judge.
import { parseCursorValue, PipelineError, type CursorRange, type CursorValue } from '@millrace/connector';
import type { Collection, Document, Sort } from 'mongodb';
import type { Driver, MongoConnection } from './connection.js';

export interface CursorQuery {
  readonly conditions: readonly Document[];
  /** Whether the conditions hold the cursor's range, for which an index may serve. */
  readonly isRanged: boolean;
  readonly sort: Sort | undefined;
}

const OBJECT_ID = /^[0-9a-f]{24}$/;
const DAY_MS = 86_400_000;
/** The kinds of value that the server sorts as the engine does. */
const SORTABLE_TYPES = ['date', 'number', 'objectId'];

/** Text that spells a time starts with its day, and a zone puts that less than a day from the instant. */
function matchDaysBeyond(milliseconds: number, isAbove: boolean): Document[] {
  const day = new Date(milliseconds + (isAbove ? 2 * DAY_MS : -DAY_MS)).toISOString().slice(0, 10);
  if (!/^\d{4}-/.test(day)) return [];
  return [{ [isAbove ? '$gte' : '$lt']: day, $regex: /^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d|$)/ }];
}

/** Gives tests that only values beyond a bound can pass: those above it, or those below it. */
function matchBeyond(value: CursorValue, isAbove: boolean, { ObjectId }: Driver): Document[] {
  const beyond = isAbove ? '$gt' : '$lt';
  const bound = parseCursorValue(value);
  const tests: Document[] = OBJECT_ID.test(bound.text) ? [{ [beyond]: new ObjectId(bound.text) }] : [];
  if (bound.kind === 'time') {
    // The division cuts off less than a millisecond, so no whole one lies between the bound and its result.
    const milliseconds = Number(bound.micros / 1000n);
    tests.push({ [beyond]: new Date(milliseconds) }, ...matchDaysBeyond(milliseconds, isAbove));
  }
  if (bound.kind === 'number') {
    // The engine compares fractions as doubles, so a value a little outside may round to the bound.
    const number = Number(bound.value);
    const widened = number + (isAbove ? 1 : -1) * Math.abs(number) * 2 ** -50;
    if (Number.isFinite(widened)) tests.push({ [beyond]: widened });
  }
  return tests;
}

/** Gives `a` and `a.b` for `a.b`. */
const listPrefixes = (path: string): string[] =>
  path.split('.').map((_, index, steps) => steps.slice(0, index + 1).join('.'));

/** Tells whether the server has an index that shows that no document has a list on the way to the cursor. */
async function hasNoLists(collection: Collection, path: string, condition: Document): Promise<boolean> {
  if (path === '_id') return true;
  const plan = JSON.stringify(await collection.find(condition).explain('queryPlanner'));
  const hasIndex = plan.includes('"isMultiKey":false') && plan.includes(`${JSON.stringify(path)}:[]`);
  return hasIndex && !/"isMultiKey":true|"COLLSCAN"/.test(plan);
}

/**
 * A scan is no snapshot. While it runs, a document that it has passed may get a new number, and one that it has yet to
 * meet a further one, which would carry the cursor past the first. So it stops at the furthest number that there is now.
 * Times and ObjectIds need no such stop, since the engine does not move a cursor past the start of the reading.
 */
async function matchNewerNumbers(collection: Collection, { path, direction }: CursorRange): Promise<Document[]> {
  const isAscending = direction === 'asc';
  const [furthest] = await collection
    .aggregate(
      [
        { $match: { [path]: { $gt: -Infinity, $lt: Infinity } } },
        { $sort: { [path]: isAscending ? -1 : 1 } },
        { $limit: 1 },
        { $project: { value: `$${path}` } },
        { $match: { value: { $not: { $type: 'array' } } } },
      ],
      { promoteValues: false, readConcern: 'majority' },
    )
    .toArray();
  return furthest ? [{ [isAscending ? '$gt' : '$lt']: furthest['value'] }] : [];
}

/** Values of several kinds are sorted by kind first, and a reading that stopped at the range's end would miss some. */
async function checkSortable(collection: Collection, filter: Document, path: string): Promise<void> {
  const has = async (...tests: Document[]): Promise<boolean> => {
    const conditions = [filter, ...tests.map((test) => ({ [path]: test }))];
    return (await collection.findOne({ $and: conditions }, { projection: { _id: 1 }, raw: true })) !== null;
  };
  for (const type of SORTABLE_TYPES)
    if ((await has({ $type: type })) && !(await has({ $ne: null }, { $not: { $type: type } }))) return;
  if (!(await has())) return;
  throw new PipelineError(
    'INVALID_OPTION',
    '"rowOrder" needs a cursor that the database can sort by: all dates, all numbers or all ObjectIds. ' +
      `"${path}" is not one. Check its spelling, or remove "rowOrder" and "commitEvery".`,
  );
}

export async function planCursorQuery(
  { db, driver }: MongoConnection,
  { name, filter }: { readonly name: string; readonly filter: Document },
  cursor: CursorRange,
  movesCursor: boolean,
): Promise<CursorQuery> {
  const { path, start, end, direction, rowOrder } = cursor;
  const collection = db.collection(name);
  // The server would take such a step for an operator, or for a place in a list.
  const isPlainPath = path.split('.').every((step) => /^(?!\$|\d+$)./s.test(step));
  if (rowOrder) await checkSortable(collection, filter, path);
  const sort = rowOrder && new Map([[path, rowOrder]]);
  if (!isPlainPath) return { conditions: [], isRanged: false, sort };

  const outside = [
    ...(start === undefined ? [] : matchBeyond(start, direction === 'desc', driver)),
    ...(end === undefined ? [] : matchBeyond(end, direction === 'asc', driver)),
  ];
  const isRanged = outside.length > 0;
  const mayHoldNumbers = start === undefined || parseCursorValue(start).kind === 'number';
  if (movesCursor && mayHoldNumbers) outside.push(...(await matchNewerNumbers(collection, cursor)));
  if (outside.length === 0) return { conditions: [], isRanged, sort };

  const inRange = { $and: outside.map((test) => ({ [path]: { $not: test } })) };
  if (await hasNoLists(collection, path, inRange)) return { conditions: [inRange], isRanged, sort };
  // The server judges a list by its items, and the engine does not.
  const lists = listPrefixes(path).map((prefix) => ({ [prefix]: { $type: 'array' } }));
  return { conditions: [{ $or: [inRange, ...lists] }], isRanged, sort };
}
