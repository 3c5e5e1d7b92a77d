// The live lines at the foot of the terminal. There is one terminal, so all the runs of a process share them.
import type { Truncate } from './status-text.js';

type Frame = (columns: number, truncate: Truncate) => string[];

const FRAME_MS = 100;
/** A run that ends sooner draws nothing, and never loads the libraries. */
const FIRST_FRAME_MS = 300;
const NEWLINE = 0x0a;
/** A line break at the end of a text, possibly followed by colour codes. */
const ENDS_LINE = /\n(?:\x1b\[[\d;]*m)*$/;

/** Calls `before` ahead of each write to the stream. Returns the function that restores the stream. */
function interceptWrites(stream: NodeJS.WriteStream, before: (chunk: string | Uint8Array) => void): () => void {
  const write = Reflect.get(stream, 'write');
  const intercepted = (...args: [string | Uint8Array]): boolean => {
    before(args[0]);
    return write.apply(stream, args);
  };
  stream.write = intercepted;
  return () => {
    if (stream.write === intercepted) stream.write = write;
  };
}

class Screen {
  readonly frames = new Set<Frame>();
  private readonly releases: (() => void)[];
  private timer: NodeJS.Timeout;
  private redraw: NodeJS.Immediate | undefined;
  private renderer: { draw(text: string): void; erase(): void; truncate: Truncate } | undefined;
  private isWriting = false;
  /** Someone else has begun a line, such as a prompt, that a frame would ruin. */
  private isMidLine = false;

  constructor() {
    this.releases = [process.stdout, process.stderr]
      .filter(({ isTTY }) => isTTY)
      .map((stream) => interceptWrites(stream, (chunk) => this.yieldToOutput(chunk)));
    // A failure to draw must not fail the run.
    this.timer = setTimeout(() => void this.start().catch(() => {}), FIRST_FRAME_MS).unref();
  }

  erase(): void {
    this.renderer?.erase();
  }

  close(): void {
    clearTimeout(this.timer);
    clearImmediate(this.redraw);
    this.renderer = undefined;
    for (const release of this.releases) release();
  }

  private async start(): Promise<void> {
    const [{ createLogUpdate }, { default: truncate }] = await Promise.all([
      import('log-update'),
      import('cli-truncate'),
    ]);
    if (this.frames.size === 0) return;
    const terminal = {
      isTTY: true,
      // A pseudo-terminal that was never given a size says zero.
      get columns(): number {
        return process.stderr.columns || 80;
      },
      get rows(): number {
        return process.stderr.rows || 24;
      },
      write: (text: string): void => {
        this.isWriting = true;
        process.stderr.write(text);
        this.isWriting = false;
      },
    };
    // The cursor is not hidden, since nothing could show it again after SIGKILL.
    const update = createLogUpdate(terminal as unknown as NodeJS.WriteStream, { showCursor: true });
    this.renderer = { draw: update, erase: () => update.clear(), truncate };
    this.timer = setInterval(() => this.draw(), FRAME_MS).unref();
    this.draw();
  }

  private draw(): void {
    const { renderer } = this;
    if (!renderer || this.isMidLine) return;
    // Some terminals wrap on reaching the last column.
    const columns = Math.max(1, (process.stderr.columns || 80) - 1);
    renderer.draw([...this.frames].flatMap((frame) => frame(columns, renderer.truncate)).join('\n'));
  }

  /** Erases the live lines before other output, such as the user's `console.log`, and draws them again below it. */
  private yieldToOutput(chunk: string | Uint8Array): void {
    if (this.isWriting || !chunk?.length) return;
    this.isMidLine = typeof chunk === 'string' ? !ENDS_LINE.test(chunk.slice(-64)) : chunk.at(-1) !== NEWLINE;
    if (!this.renderer) return;
    this.erase();
    this.redraw ??= setImmediate(() => {
      this.redraw = undefined;
      this.draw();
    }).unref();
  }
}

let screen: Screen | undefined;

export const canDraw = (): boolean => process.stderr.isTTY && process.env.TERM !== 'dumb';

/** Keeps a frame's lines up to date on standard error. Returns the function that removes them. */
export function showLive(frame: Frame): () => void {
  screen ??= new Screen();
  const shared = screen;
  shared.frames.add(frame);
  return () => {
    shared.frames.delete(frame);
    shared.erase();
    if (shared.frames.size > 0) return;
    shared.close();
    screen = undefined;
  };
}
