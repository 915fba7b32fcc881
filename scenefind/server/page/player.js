// Video playback from a hit's start: the original file if the browser supports it, otherwise transcoded clips.

import { buildMediaUrl } from "./api.js";
import { createElement } from "./dom.js";
import { formatTime } from "./formatting.js";

const CLIP_SECONDS = 15;
const MIN_CLIP_SECONDS = 0.5;

/** `durationPromise` resolves to the video's duration in seconds. `showStatus("")` clears the status message. */
export function createPlayer(hit, durationPromise, showStatus) {
  const poster = buildMediaUrl(hit, "thumbnail", { time: hit.time });
  const video = createElement("video", { controls: true, playsInline: true, poster });
  const format = video.canPlayType('video/mp4; codecs="avc1.42E01E, mp4a.40.2"') ? "mp4" : "webm";
  let clipStart = null; // null while the original file is the source.

  async function startPlayback() {
    try {
      await video.play();
    } catch (error) {
      if (error.name !== "NotAllowedError") return;
      video.muted = true; // The browser's autoplay policy may allow only muted playback.
      await video.play();
    }
  }

  function loadClip(start) {
    clipStart = start;
    showStatus(`Converting from ${formatTime(start)} for this browser…`);
    video.src = buildMediaUrl(hit, "clip", { start, format });
  }

  function handlePlaybackError() {
    if (!video.isConnected) return;
    if (clipStart === null) loadClip(video.currentTime || hit.start || 0);
    else showStatus("This video cannot be played. The file may have moved.");
  }

  video.onerror = handlePlaybackError;
  video.onloadedmetadata = () => {
    if (!video.videoWidth) {
      handlePlaybackError(); // The browser supports only the audio codec.
      return;
    }
    showStatus("");
    if (clipStart === null) video.currentTime = hit.start ?? 0;
    startPlayback();
  };
  video.onended = async () => {
    if (clipStart === null) return;
    const duration = await durationPromise;
    if (clipStart + CLIP_SECONDS < duration - MIN_CLIP_SECONDS) loadClip(clipStart + CLIP_SECONDS);
  };
  video.src = buildMediaUrl(hit, "file");

  return {
    video,
    getCurrentTime: () => (clipStart ?? 0) + video.currentTime,
    seekToTime(time) {
      const isInLoadedSource = clipStart === null || (time >= clipStart && time < clipStart + CLIP_SECONDS);
      if (!isInLoadedSource) {
        loadClip(time);
        return;
      }
      video.currentTime = time - (clipStart ?? 0);
      video.pause();
    },
    unloadSource() {
      video.removeAttribute("src");
      video.load();
    },
  };
}
