/** A point between two events of the binary log. */
export interface LogPoint {
  readonly file: string;
  readonly offset: number;
}

/** A point that is known again later: after a reset, or on another server, a file of that name began at another time. */
export interface LogPlace extends LogPoint {
  /** When the file began, in seconds since 1970. */
  readonly startedAt: number;
}

const fileNumber = (file: string): number => Number(file.slice(file.lastIndexOf('.') + 1));

export function isBefore(one: LogPoint, other: LogPoint): boolean {
  return one.file === other.file ? one.offset < other.offset : fileNumber(one.file) < fileNumber(other.file);
}
