import { isRecord, errorMessage, parseJson, PipelineError } from '@millrace/core';
import { randomUUID } from 'node:crypto';

const TIMEOUT_MS = 60_000;

/** A request that failed. `status` is absent if no answer came. */
export class CatalogError extends PipelineError {
  constructor(
    message: string,
    readonly status?: number,
    cause?: unknown,
  ) {
    super(status === 401 || status === 403 || status === 419 ? 'ACCESS_DENIED' : 'DESTINATION_FAILED', message, {
      cause,
    });
  }

  /** The same request may yet succeed. If it was a commit, it may even have done so. */
  get isTransient(): boolean {
    return (
      this.status === undefined ||
      this.status === 408 ||
      this.status === 429 ||
      (this.status >= 500 && this.status !== 501)
    );
  }
}

export const hasStatus = (error: unknown, ...statuses: readonly number[]): error is CatalogError =>
  error instanceof CatalogError && statuses.includes(error.status ?? 0);

export interface Answer {
  readonly status: number;
  /** Snapshot ids need all 64 bits, so whole numbers past 2^53 are `bigint`. Absent if the answer is not JSON. */
  readonly body: unknown;
}

/** `JSON.stringify` that writes a `bigint` as a number. */
export function exactJson(value: unknown): string {
  const mark = randomUUID();
  return JSON.stringify(value, (_key, member: unknown) =>
    typeof member === 'bigint' ? `${mark}${member}` : member,
  ).replace(new RegExp(`"${mark}(-?\\d+)"`, 'g'), '$1');
}

function jsonOf(text: string): unknown {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}

/** A redirect is not followed, since it would take the credentials elsewhere. `who` names the server in messages. */
export async function send(who: string, url: string, init: RequestInit, signal?: AbortSignal): Promise<Answer> {
  const timeout = AbortSignal.timeout(TIMEOUT_MS);
  try {
    const response = await fetch(url, {
      ...init,
      redirect: 'manual',
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    return { status: response.status, body: jsonOf(await response.text()) };
  } catch (error) {
    signal?.throwIfAborted();
    const reason = errorMessage(error instanceof Error && error.cause ? error.cause : error);
    throw new CatalogError(
      `${who} did not answer (${reason}). Check its URL, and that it is running.`,
      undefined,
      error,
    );
  }
}

/** What a catalog or an OAuth2 server says went wrong. */
export function reasonOf({ status, body }: Answer): string {
  const { error, error_description: description } = isRecord(body) ? body : {};
  const reason = [isRecord(error) ? error['message'] : error, description]
    .filter((part) => typeof part === 'string')
    .join(': ');
  return reason ? `${status}, ${reason.split('\n')[0]!.slice(0, 500).replace(/\.$/, '')}` : `status ${status}`;
}
