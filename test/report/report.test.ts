// The page of `millrace report` as a browser lays it out. Set SCREENSHOTS to a folder to keep a picture of each.
import { defineResource, defineSource } from 'millrace';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { editTrace, enlarge, shop, shopFolder, traceFiles } from '../cli/support.js';
import { launchBrowser } from './browser.js';

let browser: Browser | undefined;
afterAll(() => browser?.close());

/** Also checks what holds for every page: it fetches nothing, logs no error and fits the window. */
async function openReport(
  { cli, folder }: ReturnType<typeof shopFolder>,
  name: string,
  options: BrowserContextOptions = {},
): Promise<Page> {
  expect(await cli('report', '--output', 'page.html')).toMatchObject({ status: 0 });
  browser ??= await launchBrowser();
  const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, offline: true, ...options });
  onTestFinished(() => page.close());
  const happened = [];
  page
    .on('request', (request) => happened.push(request.url()))
    .on('console', (message) => happened.push(message.text()));
  const url = pathToFileURL(join(folder, 'page.html')).href;
  await page.goto(url);
  if (process.env.SCREENSHOTS)
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });
  expect(happened).toEqual([url]);
  expect(await page.evaluate('document.documentElement.scrollWidth - innerWidth')).toBe(0);
  expect(await page.content()).not.toMatch(/NaN|undefined|Infinity|<script/);
  return page;
}

const rowsOf = async (page: Page, id: string) =>
  (await page.locator(`#${id} tbody tr`).allInnerTexts()).map((row) => row.split('\t'));
const boxOf = (page: Page, selector: string) => page.locator(selector).first().boundingBox();

test('a run with schema changes and a warning, with scripts off', async () => {
  const project = shopFolder();
  await project.pipe.run([{ id: 1, size: 1 }], { table: 'items' });
  await project.pipe.run([{ id: 'x', size: 1.5, tags: ['a', 'b'] }], { table: 'items' });
  const page = await openReport(project, 'small', { javaScriptEnabled: false });
  expect(await page.locator('header').innerText()).toMatch(/^shop\s+succeeded/);
  expect((await rowsOf(page, 'tables')).map((row) => [row[0], row[4]]).sort()).toEqual([
    ['items', '1'],
    ['items__tags', '2'],
  ]);
  expect(await rowsOf(page, 'schema')).toEqual(
    expect.arrayContaining([
      ['items', 'new type', 'size', 'bigint to double'],
      ['items', 'new variant', 'id__v_text', 'text'],
    ]),
  );
  expect(await rowsOf(page, 'warnings')).toEqual([['items', expect.stringContaining('id__v_text'), '1 time']]);
  expect(await page.locator('#failures, #advice').count()).toBe(0);
  expect(await page.locator('#pod').innerText()).toMatch(/memory\s+\d+[MG]i/);
});

test('bars, curves and limits stand where their figures say', async () => {
  const project = shopFolder();
  await project.open({ memoryLimit: '1Gi', storageLimit: '100Gi' }).run([{ id: 1 }], { table: 'items' });
  editTrace(traceFiles(project.workDir)[0], (trace) => {
    Object.assign(trace, { seconds: 10, peakMemoryBytes: 2 ** 29 });
    Object.assign(trace.spans[2], { start: 6, seconds: 3 });
    trace.samples = [
      [6, 2 ** 28],
      [9, 2 ** 29],
      [10, 2 ** 28],
    ].map(([at, memoryBytes]) => ({ at, memoryBytes, storageBytes: 0, cpuSeconds: at }));
  });
  const page = await openReport(project, 'geometry');
  const [track, bar, plot, limit] = await Promise.all(
    ['.track', '.bar.load', '.plot', '.limit'].map((selector) => boxOf(page, selector)),
  );
  expect((bar.x - track.x) / track.width).toBeCloseTo(0.6);
  expect(bar.width / track.width).toBeCloseTo(0.3);
  expect([plot.x, plot.width]).toEqual([track.x, track.width]);
  const limitHeight = (100 * (plot.y + plot.height - limit.y - limit.height)) / plot.height;
  const isFilled = (x: number, share: number) =>
    page.evaluate(`document.querySelector('path').isPointInFill(new DOMPoint(${x}, ${100 - share * limitHeight}))`);
  expect(await Promise.all([isFilled(30, 0.23), isFilled(30, 0.27), isFilled(75, 0.48), isFilled(75, 0.52)])).toEqual([
    true,
    false,
    true,
    false,
  ]);
  expect((await page.locator('figcaption').allInnerTexts()).slice(0, 2)).toEqual([
    'Memory peak 512 MiB memoryLimit 1 GiB',
    expect.stringContaining('storageLimit 100 GiB, far above this scale'),
  ]);
});

test("a failed run, in which users' text stays text", async () => {
  const text = `"'><img src=x onerror=alert(1)></title></style>&amp;`;
  const project = shopFolder();
  const resources = [
    defineResource({ name: `bad${text}` }, () => Promise.reject(new Error(text))),
    defineResource({ name: text }, () => [{ [text]: 1 }, { [text]: text }]),
  ];
  await expect(
    project.open({ name: text, naming: 'direct' }).run(defineSource({ name: 'api' }, resources)),
  ).rejects.toThrow(text);
  editTrace(traceFiles(project.workDir)[0], (trace) => (trace.advice = [{ kind: 'k', finding: text, change: text }]));
  const page = await openReport(project, 'failed');
  expect(await page.locator('img, [onerror]').count()).toBe(0);
  expect(await page.title()).toContain(text);
  expect(await page.locator('.outcome').innerText()).toBe('1 failure');
  for (const part of ['h1', '#failures p', '#advice', '#tables', '#warnings'])
    expect(await page.locator(part).innerText()).toContain(text);
  expect(await page.locator('.bar.failed').getAttribute('title')).toContain(`bad${text}: extract failed`);
});

test('a run that failed before any stage', async () => {
  const project = shopFolder();
  await expect(project.open({ storageRequest: '1000Ti' }).run(shop())).rejects.toThrow('storageRequest');
  const page = await openReport(project, 'no-stage');
  expect(await page.locator('main').innerText()).toMatch(/Failures[^]*storageRequest[^]*No stage ran/);
});

test.each([1200, 375])('200 tables at a width of %i', async (width) => {
  const project = shopFolder();
  await project.pipe.run(shop());
  editTrace(traceFiles(project.workDir)[0], enlarge);
  const page = await openReport(project, `large-${width}`, { viewport: { width, height: 800 } });
  const lanes = (await page.locator('.lane').allTextContents()).map((text) => text.trim());
  expect(lanes.slice(-2)).toEqual([expect.stringMatching(/_day_100$/), '177 others']);
  expect(await page.locator('.bar').count()).toBe(600);
  expect(await rowsOf(page, 'tables')).toHaveLength(200);
  expect((await boxOf(page, 'main')).height).toBeLessThan(5000);
});

test.each(['light', 'dark'] as const)('text has contrast in the %s scheme', async (colorScheme) => {
  const project = shopFolder();
  await project.pipe.run(shop());
  const page = await openReport(project, colorScheme, { colorScheme });
  const luminance = async (selector: string, property: string) => {
    const color: string = await page.evaluate(`getComputedStyle(document.querySelector('${selector}')).${property}`);
    const [red, green, blue] = color.match(/\d+/g).map((part) => ((Number(part) / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const background = await luminance('body', 'backgroundColor');
  expect(background > 0.5).toBe(colorScheme === 'light');
  for (const selector of ['td', 'th', '.quiet', '.outcome', '.bound']) {
    const ratio = (await luminance(selector, 'color')) / background;
    expect(Math.max(ratio, 1 / ratio), selector).toBeGreaterThan(4.5);
  }
});
