// Opens an image from the file picker, drag and drop, the clipboard, or the bundled sample.

import { requestJson, uploadImage } from "./api.js";
import { $ } from "./dom.js";
import { runUserAction } from "./notifications.js";
import { getState, subscribe, updateState, updateViewState } from "./store.js";

let latestRequest;

/**
 * Make the image of `request` current. Task options are kept; image options and masks are reset.
 * `localName` is the name of the user's file, if there is one. Otherwise the page offers the image for download.
 */
async function openImage(request, localName) {
  latestRequest = request;
  const image = await runUserAction("Opening", request);
  if (!image || request !== latestRequest) return;
  updateState((draft) => {
    draft.image = { ...image, lacksLocalFile: image.name !== localName };
    draft.imageOptions = {};
    for (const task of Object.values(draft.tasks)) task.editIds = [];
  });
  updateViewState({ tool: "move" });
}

function openFile(file) {
  if (file) openImage(uploadImage(file), file.name);
}

const highlightDropZone = (isHighlighted) => document.body.classList.toggle("is-dropping", isHighlighted);

$("#open").onclick = $("#welcome-open").onclick = () => $("#file").click();
$("#sample").onclick = () => openImage(requestJson("sample"));
$("#file").onchange = ({ target }) => {
  openFile(target.files[0]);
  target.value = "";
};
addEventListener("paste", ({ clipboardData }) => {
  const [file] = clipboardData.files;
  if (file) openImage(uploadImage(file));
});
addEventListener("dragover", (event) => {
  event.preventDefault();
  highlightDropZone(event.dataTransfer.types.includes("Files"));
});
addEventListener("dragleave", () => highlightDropZone(false));
addEventListener("drop", (event) => {
  event.preventDefault();
  highlightDropZone(false);
  openFile(event.dataTransfer.files[0]);
});

subscribe(() => {
  const name = getState().image?.name ?? "";
  Object.assign($("#image-name"), { textContent: name, title: name });
  document.title = name ? `${name} · edgehub studio` : "edgehub studio";
});
