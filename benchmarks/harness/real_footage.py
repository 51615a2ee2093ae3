"""Long videos made of the development set's short ones, for timing. They need the `ffmpeg` program."""

import subprocess

BUSY_SECONDS, STILL_MINUTES, KEY_FRAMES = 600, 60, 120
# Key frames are four seconds apart, and each incident starts and ends between the same two.
INCIDENT_MINUTES, INCIDENT_START, INCIDENT_SECONDS = range(4, STILL_MINUTES, 10), 29, 2
FALL, FALL_START = "videos/falls/fall-01*.mp4", 2.6  # the second at which the person starts to fall
CLIP_SECONDS, SLIGHT_NOISE = 2, "noise=alls=3:allf=t"
CAMERAS = {
    # The encoder spends next to nothing on a still picture, as a camera's smart codec does.
    "variable bit rate": (SLIGHT_NOISE, "-crf 26"),
    # The encoder fills its rate with sensor noise, so packet sizes say nothing.
    "constant bit rate": ("noise=alls=8:allf=t", "-b:v 4M -minrate 4M -maxrate 4M -bufsize 4M"),
}
CLOCK = r"drawtext=text='2026-01-05 %{pts\:gmtime\:0\:%T}':fontsize=36:fontcolor=white:x=40:y=30"


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def made(file, write):
    """Write the footage unless an earlier call has."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        write(file)
    return file


def write_busy_footage(data, file):
    """Join the surveillance videos of the development set, and repeat them up to ten minutes."""
    sources = sorted([*data.glob("videos/ucf_crime/*/*.mp4"), *data.glob("videos/by_class/*.mp4")])
    inputs, once = [part for source in sources for part in ("-i", source)], file.with_stem("once")
    each = "".join(f"[{at}:v]scale=640:360,setsar=1,fps=30[{at}];" for at in range(len(sources)))
    joining = each + "".join(f"[{at}]" for at in range(len(sources))) + f"concat={len(sources)}"
    ffmpeg(*inputs, "-filter_complex", joining, "-an", "-preset", "veryfast", "-g", KEY_FRAMES, once)
    ffmpeg("-stream_loop", -1, "-i", once, "-t", BUSY_SECONDS, "-c", "copy", file)


def write_clips(busy, folder):
    """Write the busy footage again as clips of two seconds, and join those into one file beside them."""
    folder.mkdir(parents=True)
    cutting = f"-force_key_frames expr:gte(t,n_forced*{CLIP_SECONDS}) -f segment -segment_time {CLIP_SECONDS}"
    # A faint noise keeps the repeated footage from giving identical files, which would be scanned once.
    encoding = "-vf noise=alls=1:allf=t -preset veryfast -reset_timestamps 1"
    ffmpeg("-i", busy, "-t", BUSY_SECONDS, *encoding.split(), *cutting.split(), folder / "%03d.mp4")
    return join(sorted(folder.iterdir()), folder.with_suffix(".mp4"))


def join(pieces, file):
    """Lay videos of one format end to end, without encoding them again."""
    (listed := file.with_suffix(".txt")).write_text(
        "".join(f"file '{piece.resolve()}'\n" for piece in pieces)
    )
    ffmpeg("-f", "concat", "-safe", 0, "-i", listed, "-c", "copy", file)
    listed.unlink()
    return file


def write_as_a_camera(source, file, fps, before=0, seconds=None):
    """Write a video at 640x360 with sensor noise. Its first picture stands still for `before` seconds."""
    graph = f"fps={fps},scale=640:360,setsar=1,tpad=start_duration={before}:start_mode=clone,{SLIGHT_NOISE}"
    encoding = f"-an -preset veryfast -crf 26 -g {2 * fps} -sc_threshold 0 -bf 0"
    ffmpeg("-i", source, "-vf", graph, *encoding.split(), *(["-t", seconds] if seconds else []), file)
    return file


def write_still_camera(data, file, camera):
    """Write H.264 with noise and a clock: a frozen room, in which someone falls in some of the minutes."""
    (noise, rate), (source,) = CAMERAS[camera], data.glob(FALL)
    for name, moving in (("still", 0.03), ("fall", INCIDENT_SECONDS)):
        held = f"tpad=start_duration={INCIDENT_START}:start_mode=clone"
        graph = (
            f"fps=30,trim={FALL_START}:duration={moving},setpts=PTS-STARTPTS,scale=1920:1080,setsar=1,split[a][b];"
            f"[a]trim=end_frame=1,loop=-1:1,setpts=N/30/TB[room];[b]fps=30,{held}[fall];"
            f"[room][fall]overlay=eof_action=pass,{noise},{CLOCK}"
        )
        encoding = f"-c:v libx264 -preset veryfast -g 120 -sc_threshold 0 -bf 0 {rate} -r 30 -t 60 -an"
        ffmpeg("-i", source, "-filter_complex", graph, *encoding.split(), file.with_stem(name))
    names = ("fall" if minute in INCIDENT_MINUTES else "still" for minute in range(STILL_MINUTES))
    join(map(file.with_stem, names), file)
