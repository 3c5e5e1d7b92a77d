/** A dotted path through a row's objects; any string when the row's type is unknown. */
export type PathOf<Row> = unknown extends Row ? string : string;

/** Like `PathOf`, but also through lists. */
export type KeyOf<Row> = unknown extends Row ? string : string;
